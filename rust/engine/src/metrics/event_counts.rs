//! Counts the events that the spool accepts, by realm and type, in a bounded number of series.

use std::collections::BTreeMap;

use keypulse_event::Event;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::counter::Counter;

/// Past this number of series, further realms are counted together.
const MAX_NAMED_SERIES: usize = 2000;
/// Keycloak has fewer types than this.
const MAX_TYPES: usize = 1000;
const OTHER_LABEL: &str = "(other)";

#[derive(Debug, Serialize, Deserialize)]
pub struct EventCount {
    pub realm: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub count: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct SeriesIndex(usize);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SeriesLabels {
    realm: String,
    event_type: String,
}

pub(crate) struct EventCounts {
    series: Mutex<BTreeMap<SeriesLabels, SeriesIndex>>,
    counters: Vec<Counter>,
}

impl Default for EventCounts {
    fn default() -> Self {
        let counters = (0..=MAX_NAMED_SERIES + MAX_TYPES).map(|_| Counter::default()).collect();
        Self { series: Mutex::default(), counters }
    }
}

impl EventCounts {
    /// Administrators name realms and Keycloak names types, so an unauthenticated caller chooses neither label.
    pub fn find_series(&self, event: &Event) -> SeriesIndex {
        let mut labels = SeriesLabels {
            realm: String::from_utf8_lossy(event.realm().unwrap_or_default()).into(),
            event_type: String::from_utf8_lossy(event.event_type()).into(),
        };
        let mut series = self.series.lock();
        if series.len() >= MAX_NAMED_SERIES && !series.contains_key(&labels) {
            labels.realm = OTHER_LABEL.into();
        }
        if series.len() >= MAX_NAMED_SERIES + MAX_TYPES && !series.contains_key(&labels) {
            labels.event_type = OTHER_LABEL.into();
        }
        let next_index = SeriesIndex(series.len());
        *series.entry(labels).or_insert(next_index)
    }

    pub fn increment(&self, SeriesIndex(index): SeriesIndex) {
        self.counters[index].add(1);
    }

    pub fn list_counts(&self) -> Vec<EventCount> {
        let to_count = |(labels, &SeriesIndex(index)): (&SeriesLabels, &SeriesIndex)| EventCount {
            realm: labels.realm.clone(),
            event_type: labels.event_type.clone(),
            count: self.counters[index].get(),
        };
        self.series.lock().iter().map(to_count).collect()
    }
}

#[cfg(test)]
mod tests {
    use keypulse_event::Field;

    use super::*;

    #[test]
    fn series_are_bounded_and_every_event_is_counted() {
        let counts = EventCounts::default();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let realm = random.u16(..).to_string();
            let event_type = random.u16(..2000).to_string();
            let event = Event::default().with(Field::RealmName, &realm).with(Field::Type, &event_type);
            counts.increment(counts.find_series(&event));
        }
        assert_eq!(counts.list_counts().len(), MAX_NAMED_SERIES + MAX_TYPES + 1);
        assert_eq!(counts.list_counts().iter().map(|series| series.count).sum::<u64>(), 20_000);
    }
}
