package io.keypulse.testbed;

/** The one Keycloak of all tests that need not restart it. Each test makes a realm of its own. */
public final class SharedKeycloak {
  public static final Keycloak.Build BUILD =
      Keycloak.Build.of(
              Keycloak.NEWEST,
              "--db=dev-file",
              "--metrics-enabled=true",
              "--tracing-enabled=true",
              "--features=scim-api,token-exchange")
          .with(ProviderJars.getProbeJar());
  public static final Relay SILENT_PORT = new Relay(Testbed.findFreePort(), Pulsar.shared().port);

  private static Keycloak keycloak;

  private SharedKeycloak() {}

  /** Spans are made, and none is exported. */
  public static Keycloak createUnstarted() {
    return new Keycloak(BUILD)
        .configure(
            "tracing-sampler-ratio=0\ntracing-endpoint=http://127.0.0.1:" + Testbed.findFreePort());
  }

  public static synchronized Keycloak get() {
    if (keycloak == null) {
      SILENT_PORT.open().setFrozen(true);
      Keycloak server = createUnstarted();
      server.configureKeypulse(
          """
          url=%1$s
          topic=kc-{realm}
          header-from-conf=yes
          header-winner=conf
          header-X-Realm={realm}
          config-file=%2$s
          secret-fields=pin
          routes=hung, rich, chosen, by-client, typed, new-users, dropped, pseudonymized
          route-hung-url=pulsar://127.0.0.1:%3$d
          route-hung-connection-timeout-seconds=3600
          route-rich-url=%1$s
          route-rich-realms=rich-*
          route-rich-topic=rich-{realm}
          route-rich-format=cloudevents
          route-rich-include=username, email, name, roles, groups, attributes.tier, attributes.pin
          route-chosen-url=%1$s
          route-chosen-realms=chosen-*
          route-chosen-topic=chosen-{realm}
          route-chosen-exclude=resource-types=GROUP & clients=admin-cli
          route-by-client-url=%1$s
          route-by-client-realms=clients-*
          route-by-client-topic={realm}-{clientId|other}
          route-typed-url=%1$s
          route-typed-realms=typed-*
          route-typed-topic=typed-{realm}
          route-typed-format=cloudevents
          route-typed-include=username, attributes.*
          route-new-users-url=%1$s
          route-new-users-realms=typed-*
          route-new-users-events=USER_CREATE
          route-new-users-topic=new-users-{realm}
          route-dropped-url=%1$s
          route-dropped-realms=private-*
          route-dropped-topic=dropped-{realm}
          route-dropped-include=username, email, name, attributes.*
          route-dropped-personal-data=drop
          route-dropped-keep-fields=tier
          route-pseudonymized-url=%1$s
          route-pseudonymized-realms=private-*
          route-pseudonymized-topic=pseudonymized-{realm}
          route-pseudonymized-format=cloudevents
          route-pseudonymized-include=username, email, name, attributes.*
          route-pseudonymized-personal-data=pseudonymize
          route-pseudonymized-pseudonymize-fields=userId, sessionId
          route-pseudonymized-pseudonym-key=sixteen characters
          """
              .formatted(
                  Pulsar.shared().url,
                  Testbed.createFile(
                      "keypulse.properties",
                      "\uFEFFheader-from-file = yes\r\nheader-winner=file\r\n"),
                  SILENT_PORT.port));
      server.configure("spi-events-listener-keypulse-header-from-old-conf=yes");
      server.environment.put("KC_SPI_EVENTS_LISTENER__KEYPULSE__HEADER_FROM_ENV", "yes");
      server.environment.put("KC_SPI_EVENTS_LISTENER_KEYPULSE_HEADER_FROM_OLD_ENV", "yes");
      server.environment.put("KC_SPI_EVENTS_LISTENER__KEYPULSE__HEADER_WINNER", "env");
      keycloak =
          server.start(
              "--" + Keycloak.PREFIX + "header-from-cli=yes",
              "--" + Keycloak.PREFIX + "header-winner=cli");
    }
    return keycloak;
  }
}
