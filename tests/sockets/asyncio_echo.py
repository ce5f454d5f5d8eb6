"""asyncio_echo.py server|client PORT: several connections at once, each with round trips and then a long stream."""
import asyncio
import random
import sys


async def echo(reader, writer):
    while data := await reader.read(1 << 16):
        writer.write(data)
        await writer.drain()
    writer.close()


async def serve(port):
    await (await asyncio.start_server(echo, "127.0.0.1", port)).serve_forever()


async def converse(port, seed):
    chance = random.Random(seed)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for _ in range(300):
        message = chance.randbytes(chance.randrange(1, 2000))
        writer.write(message)
        assert await reader.readexactly(len(message)) == message
    stream = chance.randbytes(2 << 20)
    writer.write(stream)
    writer.write_eof()
    assert await reader.read() == stream
    writer.close()
    await writer.wait_closed()


async def call(port):
    await asyncio.gather(*(converse(port, seed) for seed in range(4)))
    print("all echoed")


asyncio.run({"server": serve, "client": call}[sys.argv[1]](int(sys.argv[2])))
