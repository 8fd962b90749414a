package io.keypulse.testbed;

import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.List;

/** A CA, a server and a client, in every format that openssl and keytool write. */
public final class Pki {
  public static final String STORE_PASSWORD = "store-pass";
  public static final String KEY_PASSWORD = "key-pass";
  public static final String ACCENTED_PASSWORD = "pässwort";

  private static final String SCRIPT =
      """
      set -e
      for ca in ca other-ca; do
        openssl req -x509 -newkey rsa:2048 -nodes -keyout $ca.key -out $ca.pem -subj /CN=$ca -days 2
      done
      issue() {
        openssl req -newkey rsa:2048 -nodes -keyout $1.key -out $1.csr -subj /CN=$2
        openssl x509 -req -in $1.csr -CA $3.pem -CAkey $3.key -CAcreateserial -days 2 -out $1.crt -extfile <(echo $4)
        cat $1.crt $1.key > $1.pem
        openssl pkcs12 -export -in $1.crt -inkey $1.key -certfile $3.pem -name $1 -out $1.p12 -passout pass:store-pass
      }
      issue server broker ca subjectAltName=IP:127.0.0.1
      issue client admin ca extendedKeyUsage=clientAuth
      issue stranger admin other-ca extendedKeyUsage=clientAuth
      openssl x509 -in ca.pem -outform der -out ca.der
      openssl crl2pkcs7 -nocrl -certfile ca.pem -outform der -out ca.p7b
      openssl crl2pkcs7 -nocrl -certfile ca.pem -out ca.p7b.pem
      openssl pkcs8 -topk8 -in client.key -passout pass:key-pass | cat client.crt - > encrypted.pem
      openssl pkcs12 -export -in client.crt -inkey client.key -out changeit.p12 -passout pass:changeit
      keytool() { "$0" -J-XX:TieredStopAtLevel=1 -noprompt "$@"; }
      keytool -importcert -file ca.pem -keystore ca.p12 -storetype PKCS12 -storepass store-pass
      keytool -importcert -file ca.pem -keystore ca.jks -storetype JKS -storepass store-pass
      keytool -importkeystore -srckeystore client.p12 -srcstorepass store-pass -srcalias client \\
        -destkeystore client.jks -deststoretype JKS -deststorepass store-pass -destkeypass key-pass
      """;

  private static final Path DIRECTORY = Testbed.callUnchecked(Pki::generateFiles);

  private Pki() {}

  public static String getPath(String name) {
    return DIRECTORY.resolve(name).toString();
  }

  public static KeyStore loadKeyStore(String name) {
    return Testbed.callUnchecked(
        () -> KeyStore.getInstance(DIRECTORY.resolve(name).toFile(), STORE_PASSWORD.toCharArray()));
  }

  private static Path generateFiles() throws Exception {
    Path directory = Testbed.createDirectory("pki");
    Program.run(
        directory,
        "bash",
        "-c",
        SCRIPT,
        Path.of(Testbed.JAVA).resolveSibling("keytool").toString());
    // Neither tool gives a PKCS#12 key a password of its own, but Java's API does.
    char[] password = STORE_PASSWORD.toCharArray();
    KeyStore store = KeyStore.getInstance(directory.resolve("client.p12").toFile(), password);
    store.setKeyEntry(
        "client",
        store.getKey("client", password),
        KEY_PASSWORD.toCharArray(),
        store.getCertificateChain("client"));
    try (OutputStream out = Files.newOutputStream(directory.resolve("two-passwords.p12"))) {
      store.store(out, password);
    }
    KeyStore twoKeys = KeyStore.getInstance("JKS");
    twoKeys.load(null);
    for (String name : List.of("client", "stranger")) {
      store = KeyStore.getInstance(directory.resolve(name + ".p12").toFile(), password);
      twoKeys.setKeyEntry(
          name,
          store.getKey(name, password),
          ACCENTED_PASSWORD.toCharArray(),
          store.getCertificateChain(name));
    }
    try (OutputStream out = Files.newOutputStream(directory.resolve("two-keys.jks"))) {
      twoKeys.store(out, ACCENTED_PASSWORD.toCharArray());
    }
    return directory;
  }
}
