package io.keypulse.chaos;

import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;

/** One round of each fault. */
class ChaosTest {
  @Test
  void nothingIsLostInventedOrReordered() throws Exception {
    Chaos.Result result = new Chaos().run(Chaos.Fault.values().length, 1);
    assertTrue(
        result.isClean() && result.stored() > 50 && result.rejected() > 0 && result.inDoubt() > 0,
        result.toString());
  }
}
