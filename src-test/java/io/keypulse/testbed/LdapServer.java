package io.keypulse.testbed;

import com.unboundid.ldap.listener.InMemoryDirectoryServer;
import com.unboundid.ldap.listener.InMemoryDirectoryServerConfig;
import com.unboundid.ldap.listener.InMemoryListenerConfig;
import com.unboundid.ldap.listener.interceptor.InMemoryInterceptedModifyRequest;
import com.unboundid.ldap.listener.interceptor.InMemoryOperationInterceptor;
import com.unboundid.ldap.sdk.LDAPException;
import com.unboundid.ldap.sdk.ResultCode;
import java.net.InetAddress;

/** An in-memory LDAP server on loopback, with the user {@code ada}. */
public final class LdapServer implements AutoCloseable {
  private static final String BASE_DN = "dc=example";
  private static final String USER_DN = "uid=ada," + BASE_DN;

  public volatile boolean rejectsUpdates;

  private final int port = Testbed.findFreePort();
  private final InMemoryDirectoryServer server;

  public LdapServer() throws Exception {
    InMemoryDirectoryServerConfig config = new InMemoryDirectoryServerConfig(BASE_DN);
    config.setListenerConfigs(
        InMemoryListenerConfig.createLDAPConfig(
            "ldap", InetAddress.getLoopbackAddress(), port, null));
    config.addInMemoryOperationInterceptor(
        new InMemoryOperationInterceptor() {
          @Override
          public void processModifyRequest(InMemoryInterceptedModifyRequest request)
              throws LDAPException {
            if (rejectsUpdates) {
              throw new LDAPException(ResultCode.UNWILLING_TO_PERFORM);
            }
          }
        });
    server = new InMemoryDirectoryServer(config);
    server.add("dn: " + BASE_DN, "objectClass: domain", "dc: example");
    server.add(
        "dn: " + USER_DN,
        "objectClass: inetOrgPerson",
        "uid: ada",
        "cn: Ada",
        "sn: Byron",
        "mail: ada@example.com");
    server.startListening();
  }

  /** A writable user storage provider, for a realm's {@code /components}. */
  public String buildComponentJson() {
    return """
    {'name': 'ldap', 'providerId': 'ldap', 'providerType': 'org.keycloak.storage.UserStorageProvider',
     'config': {'vendor': ['other'], 'connectionUrl': ['ldap://127.0.0.1:%d'], 'authType': ['none'],
      'editMode': ['WRITABLE'], 'usersDn': ['%s'], 'usernameLDAPAttribute': ['uid'],
      'rdnLDAPAttribute': ['uid'], 'uuidLDAPAttribute': ['entryUUID'], 'userObjectClasses': ['inetOrgPerson']}}
    """
        .formatted(port, BASE_DN);
  }

  public String getLastName() throws LDAPException {
    return server.getEntry(USER_DN).getAttributeValue("sn");
  }

  @Override
  public void close() {
    server.shutDown(true);
  }
}
