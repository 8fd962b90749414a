package io.keypulse.listener;

import io.keypulse.bridge.Engine;
import io.keypulse.bridge.EngineInfo.InternalClient;
import io.keypulse.util.Log;
import io.keypulse.util.Threads;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.keycloak.models.ClientModel;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.KeycloakSessionFactory;
import org.keycloak.models.RealmModel;
import org.keycloak.models.UserModel;
import org.keycloak.models.utils.KeycloakModelUtils;

/**
 * KETE's internal OAuth mode: a route authenticates as a client of this Keycloak, which is created
 * if it does not exist.
 */
final class InternalClients {
  private static final long RETRY_NANOS = TimeUnit.SECONDS.toNanos(5);

  private final Engine engine;

  /** The clients whose secret a thread is waiting for. */
  private final Set<InternalClient> pending = ConcurrentHashMap.newKeySet();

  InternalClients(Engine engine) {
    this.engine = engine;
  }

  /** Reads each client's secret in the background, and passes it to the engine. */
  void supplySecrets(KeycloakSessionFactory sessions) {
    for (InternalClient client : engine.getInfo().internalClients()) {
      if (pending.add(client)) {
        Threads.startDaemon("keypulse-client", () -> supplySecret(client, sessions));
      }
    }
  }

  /**
   * Retries while a route needs {@code client}: its realm may not exist yet, the database may be
   * unavailable, or another node may be creating it.
   */
  private void supplySecret(InternalClient client, KeycloakSessionFactory sessions) {
    try {
      for (int attempt = 1; isNeeded(client); attempt++) {
        try {
          engine.setRuntimeSecret(client.supply(), readSecret(client, sessions));
          return;
        } catch (RuntimeException error) {
          if (attempt == 2) {
            Log.LOG.warnf(
                "Cannot read the secret of an internal client; its route's events stay in the"
                    + " spool (realm=%s, client=%s, error=%s)",
                client.realm(), client.clientId(), error.getMessage());
          }
        }
        LockSupport.parkNanos(RETRY_NANOS);
      }
    } finally {
      pending.remove(client);
    }
  }

  private boolean isNeeded(InternalClient client) {
    return engine.isRunning() && engine.getInfo().internalClients().contains(client);
  }

  private static String readSecret(InternalClient internalClient, KeycloakSessionFactory sessions) {
    return KeycloakModelUtils.runJobInTransactionWithResult(
        sessions,
        session -> {
          RealmModel realm = session.realms().getRealmByName(internalClient.realm());
          if (realm == null) {
            throw new IllegalStateException("the realm does not exist");
          }
          session.getContext().setRealm(realm);
          ClientModel client = realm.getClientByClientId(internalClient.clientId());
          client =
              client != null ? client : createClient(session, realm, internalClient.clientId());
          if (client.getSecret() == null || client.getSecret().isBlank()) {
            // Generating one here would race with other nodes.
            throw new IllegalStateException(
                "the client has no secret; generate one under Credentials");
          }
          return client.getSecret();
        });
  }

  private static ClientModel createClient(
      KeycloakSession session, RealmModel realm, String clientId) {
    ClientModel client = realm.addClient(clientId);
    client.setProtocol("openid-connect");
    client.setEnabled(true);
    client.setPublicClient(false);
    client.setStandardFlowEnabled(false);
    client.setServiceAccountsEnabled(true);
    client.setClientAuthenticatorType("client-secret");
    client.setSecret(KeycloakModelUtils.generateId());
    UserModel account =
        session.users().addUser(realm, null, "service-account-" + clientId, true, false);
    account.setEnabled(true);
    account.setServiceAccountClientLink(client.getId());
    return client;
  }
}
