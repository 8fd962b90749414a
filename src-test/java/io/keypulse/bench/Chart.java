package io.keypulse.bench;

import io.keypulse.bench.BenchmarkRunner.Row;
import java.util.Collection;
import java.util.List;
import java.util.Locale;

/** The ratios that have a goal and a Java peer, as bars on a scale of doublings. */
final class Chart {
  private static final int ROW_HEIGHT = 22;
  private static final int PARITY_X = 330;
  private static final int DOUBLING_WIDTH = 58;

  private Chart() {}

  static String render(Collection<Row> all) {
    List<Row> rows =
        all.stream().filter(row -> row.goal() != null && !row.unit().matches("ms|MiB")).toList();
    int height = (rows.size() + 2) * ROW_HEIGHT;
    StringBuilder svg = new StringBuilder();
    appendElement(
        svg,
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 740 %d' font-family='sans-serif'"
            + " font-size='13'>",
        height);
    appendElement(svg, "<rect width='740' height='%d' fill='white'/>", height);
    appendElement(
        svg,
        "<text x='8' y='16'>Keypulse against its peer. Right of the line favours Keypulse.</text>");
    int y = 0;
    for (Row row : rows) {
      y += ROW_HEIGHT;
      double end = computeX(row.ratio());
      String colour = row.ratio() >= 1 ? "#2a7f62" : "#c77700";
      appendElement(svg, "<text x='8' y='%d'>%s</text>", y + 19, row.name());
      appendElement(svg, "<text x='230' y='%d' text-anchor='end'>%.2f</text>", y + 19, row.ratio());
      appendElement(
          svg,
          "<rect x='%.1f' y='%d' width='%.1f' height='14' fill='%s'/>",
          Math.min(end, PARITY_X),
          y + 8,
          Math.abs(end - PARITY_X),
          colour);
    }
    appendElement(
        svg, "<path d='M%d %dV%d' stroke='grey'/></svg>", PARITY_X, ROW_HEIGHT + 4, height - 12);
    return svg.toString();
  }

  private static double computeX(double ratio) {
    return PARITY_X + DOUBLING_WIDTH * Math.log(ratio) / Math.log(2);
  }

  private static void appendElement(StringBuilder svg, String element, Object... values) {
    svg.append(String.format(Locale.ROOT, element, values)).append('\n');
  }
}
