package io.keypulse.testbed;

import static io.keypulse.testbed.Testbed.callUnchecked;
import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.net.URI;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.function.Supplier;

/** A JSON API with a bearer token. A body is a JsonNode, or JSON text with single quotes. */
public record Rest(String base, Supplier<String> token) {
  public HttpResponse<String> tryCall(String method, String path, Object body) {
    HttpRequest.Builder request =
        HttpRequest.newBuilder(URI.create(base + path)).timeout(Testbed.TIMEOUT);
    String bearer = token.get();
    if (bearer != null) {
      request.header("Authorization", "Bearer " + bearer);
    }
    String json = body instanceof String text ? text.replace('\'', '"') : String.valueOf(body);
    request.header("Content-Type", "application/json");
    request.method(method, body == null ? BodyPublishers.noBody() : BodyPublishers.ofString(json));
    return callUnchecked(() -> Testbed.HTTP.send(request.build(), BodyHandlers.ofString()));
  }

  public HttpResponse<String> call(String method, String path, Object body) {
    HttpResponse<String> response = tryCall(method, path, body);
    if (response.statusCode() >= 300) {
      throw new IllegalStateException(
          method + " " + path + ": " + response.statusCode() + " " + response.body());
    }
    return response;
  }

  public JsonNode get(String path) {
    return Testbed.parseJson(call("GET", path, null).body().getBytes(UTF_8));
  }

  public void put(String path, Object body) {
    call("PUT", path, body);
  }

  public JsonNode post(String path, Object body) {
    return Testbed.parseJson(call("POST", path, body).body().getBytes(UTF_8));
  }

  public void delete(String path) {
    call("DELETE", path, null);
  }

  /** Returns the new resource's id. */
  public String create(String path, Object body) {
    String location = call("POST", path, body).headers().firstValue("Location").orElseThrow();
    return location.substring(location.lastIndexOf('/') + 1);
  }
}
