import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.ServerSocketChannel;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Random;

/** Echo threads|selector server|client PORT FILE: the client sends the file on several connections at once. */
public class Echo {
  static final int CONNECTIONS = 4;

  interface Task {
    void run() throws Exception;
  }

  public static void main(String[] arguments) throws Exception {
    var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[2]));
    switch (arguments[0] + " " + arguments[1]) {
      case "threads server" -> serveWithThreads(address);
      case "threads client" -> callWithThreads(address, Path.of(arguments[3]));
      case "selector server" -> serveWithSelector(address);
      case "selector client" -> callWithSelector(address, Path.of(arguments[3]));
      default -> throw new IllegalArgumentException(String.join(" ", arguments));
    }
    System.out.println("all echoed");
  }

  static void require(boolean holds, String otherwise) {
    if (!holds) throw new AssertionError(otherwise);
  }

  static Thread start(Task task) {
    var thread = new Thread(() -> {
      try {
        task.run();
      } catch (Throwable failure) {
        failure.printStackTrace();
        System.exit(1);
      }
    });
    thread.start();
    return thread;
  }

  static void serveWithThreads(InetSocketAddress address) throws IOException {
    var listener = new ServerSocket();
    listener.bind(address);
    System.out.println("listening");
    while (true) {
      Socket link = listener.accept();
      start(() -> {
        try (link) {
          link.setTcpNoDelay(true);
          link.getInputStream().transferTo(link.getOutputStream());
        }
      });
    }
  }

  static void callWithThreads(InetSocketAddress address, Path file) throws Exception {
    byte[] content = Files.readAllBytes(file);
    var threads = new ArrayList<Thread>();
    for (int i = 0; i < CONNECTIONS; ++i) {
      var chance = new Random(i);
      threads.add(start(() -> converse(address, chance, content)));
    }
    for (Thread thread : threads) thread.join();
  }

  /** Round trips, and then a stream with one thread blocked in each direction. */
  static void converse(InetSocketAddress address, Random chance, byte[] content) throws Exception {
    try (var link = new Socket(address.getAddress(), address.getPort())) {
      for (int i = 0; i < 300; ++i) {
        byte[] message = new byte[1 + chance.nextInt(2000)];
        chance.nextBytes(message);
        link.getOutputStream().write(message);
        require(Arrays.equals(message, link.getInputStream().readNBytes(message.length)), "wrong message");
      }
      Thread writer = start(() -> {
        link.getOutputStream().write(content);
        link.shutdownOutput();
      });
      require(Arrays.equals(content, link.getInputStream().readAllBytes()), "wrong stream");
      writer.join();
    }
  }

  static void serveWithSelector(InetSocketAddress address) throws IOException {
    var selector = Selector.open();
    var listener = ServerSocketChannel.open().bind(address);
    listener.configureBlocking(false).register(selector, SelectionKey.OP_ACCEPT);
    System.out.println("listening");
    while (true) {
      selector.select();
      for (SelectionKey key : selector.selectedKeys()) {
        if (key.isAcceptable()) {
          var pending = ByteBuffer.allocateDirect(100_000);
          listener.accept().configureBlocking(false).register(selector, SelectionKey.OP_READ, pending);
        } else {
          echoSome(key);
        }
      }
      selector.selectedKeys().clear();
    }
  }

  /** It reads only when nothing is pending, so the end of file leaves nothing to write. */
  static void echoSome(SelectionKey key) throws IOException {
    var link = (SocketChannel) key.channel();
    var pending = (ByteBuffer) key.attachment();
    if (key.isReadable() && link.read(pending) < 0) {
      link.close();
      return;
    }
    link.write(pending.flip());
    key.interestOps(pending.hasRemaining() ? SelectionKey.OP_WRITE : SelectionKey.OP_READ);
    pending.compact();
  }

  static void callWithSelector(InetSocketAddress address, Path file) throws IOException {
    byte[] content = Files.readAllBytes(file);
    try (var selector = Selector.open(); var source = FileChannel.open(file)) {
      for (int i = 0; i < CONNECTIONS; ++i) {
        SocketChannel.open(address).configureBlocking(false)
            .register(selector, SelectionKey.OP_READ | SelectionKey.OP_WRITE, new Transfer(source, content));
      }
      for (int open = CONNECTIONS; open > 0; selector.selectedKeys().clear()) {
        selector.select();
        for (SelectionKey key : selector.selectedKeys()) {
          if (!((Transfer) key.attachment()).advance(key)) --open;
        }
      }
    }
  }

  static class Transfer {
    final FileChannel source;
    final byte[] content;
    final ByteBuffer echoed;
    long sent;

    Transfer(FileChannel source, byte[] content) {
      this.source = source;
      this.content = content;
      echoed = ByteBuffer.allocateDirect(content.length + 1);  // A full buffer would hide the end of file.
    }

    /** Returns whether the connection is still open. */
    boolean advance(SelectionKey key) throws IOException {
      var link = (SocketChannel) key.channel();
      if (key.isWritable()) {
        sent += source.transferTo(sent, content.length - sent, link);  // This is sendfile.
        if (sent == content.length) {
          link.shutdownOutput();
          key.interestOps(SelectionKey.OP_READ);
        }
      }
      if (!key.isReadable() || link.read(echoed) >= 0) return true;
      require(echoed.flip().equals(ByteBuffer.wrap(content)), "wrong stream");
      link.close();
      return false;
    }
  }
}
