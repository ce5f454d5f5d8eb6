"""Leaves bytes unread on a connection that has moved, and has a child that pidfd_spawn starts print them."""
import ctypes
import os
import socket
import struct
import sys

TCP_INFO_BYTES_RECEIVED = struct.Struct("128xQ")


def received_by_tcp(end):
    return TCP_INFO_BYTES_RECEIVED.unpack(end.getsockopt(socket.SOL_TCP, socket.TCP_INFO, TCP_INFO_BYTES_RECEIVED.size))


def passes_kernel_by(writer, reader, message):
    before = received_by_tcp(reader)
    writer.sendall(message)
    reader.recv(len(message), socket.MSG_PEEK | socket.MSG_WAITALL)
    return received_by_tcp(reader) == before


def main(function, shell):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        writer = socket.create_connection(listener.getsockname())
        reader, _ = listener.accept()
    while not passes_kernel_by(writer, reader, b"unread\n"):
        reader.recv(100)
    reader.set_inheritable(True)
    arguments = (ctypes.c_char_p * 4)(b"sh", b"-c", b"timeout 5 head -c 7 <&%d" % reader.fileno())
    no_variables = (ctypes.c_char_p * 1)()
    pidfd = ctypes.c_int()
    error = getattr(ctypes.CDLL(None), function)(ctypes.byref(pidfd), shell.encode(), None, None, arguments,
                                                 no_variables)
    sys.exit(os.strerror(error) if error else os.waitid(os.P_PIDFD, pidfd.value, os.WEXITED).si_status)


main(*sys.argv[1:])
