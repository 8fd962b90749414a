//! The stored label of a spill queue: a hash of the route's addressing, a space, the partition and a line end.
//!
//! After a change of topic or key the old partitions mean nothing, and the hash tells that. It is a hash because
//! a URL may hold a secret. The hashed text is part of the spool format, so it must never change.

use keypulse_route::KeyConfig;
use ring::digest::{SHA256, digest};

use crate::route::{ActiveTarget, Route};

pub(super) struct SpillLabels {
    prefix: String,
}

impl SpillLabels {
    pub fn new(route: &Route, target: &ActiveTarget) -> Self {
        let config = &route.config;
        let address = target.config.address.fingerprint();
        let routing_key = match &target.config.routing_key {
            Some(template) => format!("Some({})", template.fingerprint()),
            None => "None".into(),
        };
        let key = match &config.key {
            KeyConfig::Template(template) => template.fingerprint(),
            KeyConfig::Default | KeyConfig::None => String::new(),
        };
        let mut sample_partition = b"address".to_vec();
        target.destination.append_partition_suffix(&mut sample_partition, b"key");
        let sample_bytes = sample_partition.iter().map(u8::to_string).collect::<Vec<_>>().join(", ");
        let conventions = config.conventions.name;
        let privacy = config.privacy.fingerprint();
        let text = format!("({address}, {routing_key}) {key} [{sample_bytes}] {conventions} {privacy}");
        let hash = digest(&SHA256, text.as_bytes());
        let first_bytes = hash.as_ref().first_chunk().expect("the hash has 32 bytes");
        Self { prefix: format!("{:016x} ", u64::from_be_bytes(*first_bytes)) }
    }

    pub fn format_label(&self, partition: &[u8]) -> String {
        format!("{}{}\n", self.prefix, String::from_utf8_lossy(partition))
    }

    /// `None` if the label is incomplete, or was written for another addressing.
    pub fn parse_partition<'a>(&self, label: &'a str) -> Option<&'a str> {
        label.strip_prefix(&self.prefix)?.strip_suffix('\n')
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use keypulse_event::privacy::{Privacy, PrivacyAction};
    use keypulse_event::template::Template;
    use keypulse_route::RouteConfig;

    use super::*;
    use crate::testing::{MockServer, create_route_config};

    fn create_labels(config: RouteConfig) -> SpillLabels {
        let route = Route::new(config, Arc::default());
        SpillLabels::new(&route, &route.target)
    }

    /// The expected labels are those in `src-test/spool-format-1-retention`.
    #[test]
    fn labels_match_those_of_format_1() {
        let mut privacy = Privacy::new(PrivacyAction::Keep, true, Some(b"0123456789abcdef"));
        privacy.add_field_rule("code_id", PrivacyAction::Drop).unwrap();
        privacy.add_field_rule("sessionId", PrivacyAction::Pseudonymize).unwrap();
        let pulsar_route = create_route_config("topics", &MockServer::pipelined(0), "t-{realm}");
        let labels = create_labels(RouteConfig { privacy: privacy.clone(), ..pulsar_route });
        assert_eq!(labels.format_label(b"t-stalled"), "d367ccdc5fb049e5 t-stalled\n");

        let key = KeyConfig::Template(Template::parse("{clientId:lower|none}-{userId}").unwrap());
        let webhook_route = create_route_config("default", &MockServer::keyed(0), "{realm}\t");
        let labels = create_labels(RouteConfig { privacy, key, ..webhook_route });
        assert_eq!(labels.parse_partition("28e767e4f98c1062 stalled\tweb\n"), Some("stalled\tweb"));
        assert_eq!(labels.parse_partition("d367ccdc5fb049e5 t-stalled\n"), None);
    }
}
