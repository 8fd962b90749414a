package io.keypulse.listener;

import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.SpanContext;

/** A class of its own, so that OpenTelemetry is loaded only when Keycloak's tracing is on. */
final class Tracing {
  private Tracing() {}

  static String getTraceParent() {
    SpanContext span = Span.current().getSpanContext();
    return span.isValid()
        ? "00-" + span.getTraceId() + "-" + span.getSpanId() + "-" + span.getTraceFlags().asHex()
        : null;
  }
}
