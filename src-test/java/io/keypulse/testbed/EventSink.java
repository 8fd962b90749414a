package io.keypulse.testbed;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;

/** A webhook endpoint that accepts every event. */
public final class EventSink implements AutoCloseable {
  public static final String IN_DOUBT = " (in doubt)";

  private final HttpMock endpoint = new HttpMock(call -> HttpMock.Reply.of(204));

  /** With one key for all, the events arrive in the order of the spool. */
  public String getSettings() {
    return "url=" + endpoint.url + "\nkey=one\n";
  }

  public String getUrl() {
    return endpoint.url;
  }

  public List<HttpMock.Call> awaitCalls(int count) {
    return endpoint.awaitCalls(count);
  }

  /**
   * Waits for the event labelled {@code last}, and returns the labels of all events before it.
   * Those in doubt have the suffix {@link #IN_DOUBT}.
   */
  public List<String> awaitLabelsBefore(String last, Function<JsonNode, String> getLabel) {
    Testbed.waitUntil("the event " + last, () -> getLabels(getLabel).contains(last));
    List<String> labels = getLabels(getLabel);
    return labels.subList(0, labels.indexOf(last));
  }

  @Override
  public void close() {
    endpoint.close();
  }

  private List<String> getLabels(Function<JsonNode, String> getLabel) {
    List<String> labels = new ArrayList<>();
    for (HttpMock.Call call : endpoint.getCalls()) {
      String suffix = "true".equals(call.getHeader("X-InDoubt")) ? IN_DOUBT : "";
      labels.add(getLabel.apply(Testbed.parseJson(call.body())) + suffix);
    }
    return labels;
  }
}
