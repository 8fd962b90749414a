use std::any::Any;

use keypulse_destination::auth::AuthConfig;
use keypulse_pulsar::PulsarConfig;

use super::fixture::{PULSAR, translate_destination};

const KAFKA: &str = "kind=kafka\nbootstrap.servers=h\ntopic=t\n";
const AMQP: &str = "kind=amqp-0.9.1\nhost=h\n";

#[test]
fn rejects_destinations_that_cannot_work() {
    let sasl = "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=a username=\"u\";\n";
    for (lines, expected) in [
        (format!("{KAFKA}topic=kc-${{realm}}"), "topic: '$' is not allowed in a Kafka topic name"),
        (format!("{KAFKA}security.protocol=SSL\nssl.cipher.suites=a"), "ssl.cipher.suites: only Java's"),
        (format!("{KAFKA}{sasl}sasl.login.callback.handler.class=a.Own"), "handler.class: only Java's"),
        (format!("{AMQP}exchange=a\nvirtual-host=a\0"), "virtual-host: a virtual host"),
    ] {
        let message = translate_destination(&lines).err().expect(&lines).to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn warns_of_ineffective_destination_settings() {
    for (lines, expected) in [
        (format!("{KAFKA}ssl.cipher.suites=a"), "have no effect"),
        (format!("{KAFKA}security.protocol=SSL\nssl.enabled.protocols=TLSv1.3"), "is negotiated"),
        (format!("{AMQP}exchange=${{resourceTypeLowerCase}}"), "waits for that exchange"),
    ] {
        let warnings = translate_destination(&lines).unwrap().context.warnings.concat();
        assert!(warnings.contains(expected), "{warnings}");
    }
}

#[test]
fn summaries_show_addresses_as_typed() {
    for (lines, expected) in [
        (format!("{PULSAR}topic=${{realmLowerCase}}"), "pulsar://localhost, topic ${realmLowerCase}"),
        (format!("{KAFKA}topic=${{realmLowerCase}}"), "Kafka at h, topic ${realmLowerCase}"),
        (format!("{AMQP}exchange=${{realmLowerCase}}"), "RabbitMQ at h:5672, exchange ${realmLowerCase}"),
        ("kind=http\nhost=h\nport=81\npath-and-query=/secret".into(), "webhook at http://h:81"),
    ] {
        assert_eq!(translate_destination(&lines).unwrap().routes[0].targets.events.summary, expected);
    }
}

#[test]
fn translates_pulsar_and_oauth_keys() {
    let translation = translate_destination(&format!(
        "{PULSAR}tls.enabled=true\ntls.verify-hostname=false\nbatching-max-publish-delay-seconds=1\n\
         operation-timeout-seconds=0\nconnection-timeout-seconds=7\nauthentication-type=oauth\n\
         oauth.enabled=true\noauth.mode=internal\noauth.realm=iam\noauth.timeout-seconds=3"
    ))
    .unwrap();
    let warnings = translation.context.warnings.concat();
    assert!(warnings.contains("nothing is encrypted"));
    assert!(!warnings.contains("no effect"));

    let destination: &dyn Any = &*translation.routes[0].targets.events.destination;
    let pulsar = destination.downcast_ref::<PulsarConfig>().unwrap();
    assert!(!pulsar.service.uses_tls);
    assert!(pulsar.max_batch_messages > 1);
    assert!(!pulsar.security.uses_proxy);
    assert_eq!(pulsar.operation_timeout.as_secs(), 30);
    assert_eq!(pulsar.connection_timeout.as_secs(), 7);
    let AuthConfig::OAuth(oauth) = &pulsar.security.auth else { panic!("expected OAuth") };
    assert_eq!(oauth.token_url.as_str(), "http://localhost:8080/realms/iam/protocol/openid-connect/token");
    assert_eq!(oauth.client_id, "kete-oauth-client");
    assert_eq!(oauth.timeout.as_secs(), 3);
}
