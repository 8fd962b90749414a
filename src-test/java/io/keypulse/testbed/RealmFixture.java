package io.keypulse.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.net.http.HttpResponse;
import java.util.HashMap;
import java.util.Map;

/**
 * A realm with organizations, SCIM, self-registration and free-form user attributes, and with a
 * confidential client whose service account administers it.
 */
public final class RealmFixture {
  public static final String CLIENT = "provisioner";
  public static final String IDENTITY_PROVIDER = "social";
  public static final String SCIM_USER_SCHEMA = "urn:ietf:params:scim:schemas:core:2.0:User";

  private static final String CLIENT_SECRET = "provisioner-secret";

  public final String name;
  public final String url;
  public final Rest admin;
  public final String serviceAccountId;

  private final Keycloak keycloak;

  public RealmFixture(Keycloak keycloak, String namePrefix, boolean includesRepresentation) {
    this.keycloak = keycloak;
    name = Testbed.createUniqueName(namePrefix);
    url = keycloak.url + "/realms/" + name;
    admin =
        keycloak.createRealm(
            name,
            """
            'organizationsEnabled': true, 'scimApiEnabled': true, 'registrationAllowed': true,
            'editUsernameAllowed': true, 'accessTokenLifespan': 3600, 'adminEventsDetailsEnabled': %s,
            'identityProviders': [{'alias': '%s', 'providerId': 'github', 'enabled': true,
              'config': {'clientId': 'a', 'clientSecret': 'b'}}],
            'clients': [{'clientId': '%s', 'secret': '%s', 'serviceAccountsEnabled': true,
              'directAccessGrantsEnabled': true, 'redirectUris': ['https://app.invalid/*'],
              'attributes': {'standard.token.exchange.enabled': 'true'},
              'protocolMappers': [{'name': 'scim', 'protocol': 'openid-connect',
                'protocolMapper': 'oidc-audience-mapper',
                'config': {'included.custom.audience': '%s/scim/v2', 'access.token.claim': 'true'}}]}],
            'users': [{'username': 'service-account-%3$s', 'enabled': true,
              'serviceAccountClientId': '%3$s', 'clientRoles': {'realm-management': ['realm-admin']}}]
            """
                .formatted(includesRepresentation, IDENTITY_PROVIDER, CLIENT, CLIENT_SECRET, url));
    serviceAccountId = findUserId("service-account-" + CLIENT);
    JsonNode profile = admin.get("/users/profile");
    admin.put("/users/profile", profile.withObject("").put("unmanagedAttributePolicy", "ENABLED"));
  }

  public String findUserId(String username) {
    return admin.get("/users?exact=true&username=" + username).get(0).get("id").asText();
  }

  /** Calls the token endpoint as the confidential client. */
  public HttpResponse<String> requestToken(Map<String, String> parameters) {
    Map<String, String> form = new HashMap<>(parameters);
    form.put("client_id", CLIENT);
    form.put("client_secret", CLIENT_SECRET);
    return keycloak.postForm(name, "token", form);
  }

  public String getAccessToken(Map<String, String> parameters) {
    HttpResponse<String> response = requestToken(parameters);
    if (response.statusCode() != 200) {
      throw new IllegalStateException("token request failed: " + response.body());
    }
    return Testbed.parseJson(response.body()).get("access_token").asText();
  }

  public String logIn(String username) {
    return getAccessToken(
        Map.of("grant_type", "password", "username", username, "password", Keycloak.PASSWORD));
  }

  public String logInServiceAccount() {
    return getAccessToken(Map.of("grant_type", "client_credentials"));
  }

  public Rest createScimApi() {
    String token = logInServiceAccount();
    return new Rest(url + "/scim/v2", () -> token);
  }

  public Rest createAccountApi(String username) {
    String token = logIn(username);
    return new Rest(url + "/account", () -> token);
  }
}
