package citypro.flink;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.Certificate;
import java.util.UUID;
import javax.net.ServerSocketFactory;
import javax.net.SocketFactory;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** The bridge's key, which lasts as long as its process. A job trusts that and no other. */
record Tls(ServerSocketFactory listeners, Certificate certificate) {
  private static final String ALIAS = "bridge";
  private static final String PROTOCOL = "TLSv1.3";

  /** Java can make a certificate only with its keytool. */
  static Tls generate() throws IOException, GeneralSecurityException, InterruptedException {
    Path file = Files.createTempDirectory("citypro-key").resolve("bridge.p12");
    String password = UUID.randomUUID().toString();
    String keytool = Path.of(System.getProperty("java.home"), "bin", "keytool").toString();
    ProcessBuilder command =
        new ProcessBuilder(
            keytool,
            "-genkeypair",
            "-keyalg",
            "EC",
            "-alias",
            ALIAS,
            "-dname",
            "CN=CityPro",
            "-storepass:env",
            "PASSWORD",
            "-keystore",
            file.toString());
    command.environment().put("PASSWORD", password);
    Process making = command.redirectErrorStream(true).start();
    String said = new String(making.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    if (making.waitFor() != 0) {
      throw new IOException("keytool cannot make a key: " + said);
    }
    KeyStore store = KeyStore.getInstance(file.toFile(), password.toCharArray());
    Files.delete(file);
    Files.delete(file.getParent());
    KeyManagerFactory keys = KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
    keys.init(store, password.toCharArray());
    SSLContext context = SSLContext.getInstance(PROTOCOL);
    context.init(keys.getKeyManagers(), null, null);
    return new Tls(context.getServerSocketFactory(), store.getCertificate(ALIAS));
  }

  static SocketFactory trusting(Certificate certificate) throws IOException {
    try {
      KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
      store.load(null, null);
      store.setCertificateEntry(ALIAS, certificate);
      TrustManagerFactory trust =
          TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
      trust.init(store);
      SSLContext context = SSLContext.getInstance(PROTOCOL);
      context.init(null, trust.getTrustManagers(), null);
      return context.getSocketFactory();
    } catch (GeneralSecurityException error) {
      throw new IOException(error);
    }
  }
}
