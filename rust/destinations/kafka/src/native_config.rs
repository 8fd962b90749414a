//! Translates a route's configuration and its current secrets into librdkafka properties.

use der::pem::{LineEnding, encode_string};
use keypulse_config::{ExposeSecret, Secret};
use keypulse_destination::auth::AuthConfig;
use keypulse_destination::tls::{TlsProvider, encode_pem};
use keypulse_destination::{DestinationError, ErrorKind};
use rustls::pki_types::PrivateKeyDer;

use crate::config::KafkaConfig;
use crate::properties::Properties;
use crate::sasl::SaslMechanism;

const DEFAULT_PROPERTIES: &[(&str, &str)] = &[
    ("acks", "all"),
    ("enable.idempotence", "true"),
    ("message.timeout.ms", "0"),
    // The Java client's partitioner.
    ("partitioner", "murmur2_random"),
    ("compression.type", "lz4"),
    ("linger.ms", "1"),
    ("client.id", "keypulse"),
    ("reconnect.backoff.max.ms", "10000"),
    ("socket.nagle.disable", "true"),
    ("queue.buffering.max.kbytes", "131072"),
    // 96 MiB, so that the topic's limit decides. A broker does not answer a request above its
    // `socket.request.max.bytes` (100 MiB by default) but disconnects, and librdkafka would retry forever.
    ("message.max.bytes", "100663296"),
    // A request of several records fits a topic's default `max.message.bytes`. A larger record is sent alone.
    ("batch.size", "1000000"),
];

/// Reads the secrets and certificates as they are now.
pub(crate) async fn load_properties(
    config: &KafkaConfig,
    tls: Option<&TlsProvider>,
) -> Result<Properties, DestinationError> {
    let mut properties = Properties::new();
    for &(name, value) in DEFAULT_PROPERTIES {
        properties.insert(name.into(), value.into());
    }
    properties.insert("bootstrap.servers".into(), config.servers.clone());
    let protocol = match (config.mechanism, tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    properties.insert("security.protocol".into(), protocol.into());
    if let Some(mechanism) = config.mechanism {
        add_sasl_properties(&mut properties, mechanism, &config.auth).await?;
    }
    if let Some(tls) = tls {
        add_tls_properties(&mut properties, tls).await?;
    }
    for (name, value) in &config.properties {
        // librdkafka applies properties in no fixed order, so an alias must replace the default.
        let canonical_name = match name.as_str() {
            "queue.buffering.max.ms" => "linger.ms",
            "compression.codec" => "compression.type",
            other => other,
        };
        properties.insert(canonical_name.into(), value.clone());
    }
    Ok(properties)
}

async fn add_sasl_properties(
    properties: &mut Properties,
    mechanism: SaslMechanism,
    auth: &AuthConfig,
) -> Result<(), DestinationError> {
    properties.insert("sasl.mechanism".into(), mechanism.name().into());
    // librdkafka requests a token through a callback.
    let AuthConfig::Basic { username, password } = auth else { return Ok(()) };
    if mechanism == SaslMechanism::Gssapi {
        properties.insert("sasl.kerberos.principal".into(), username.clone());
        // A password on the command line would be visible in the process list.
        if let Secret::File(path) = password {
            let principal = quote_for_shell(username);
            let password_file = quote_for_shell(&path.to_string_lossy());
            let command = format!("kinit {principal} < {password_file} > /dev/null");
            properties.insert("sasl.kerberos.kinit.cmd".into(), command);
        }
    } else {
        properties.insert("sasl.username".into(), username.clone());
        properties.insert("sasl.password".into(), password.read_text().await?.expose_secret().into());
    }
    Ok(())
}

fn quote_for_shell(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

async fn add_tls_properties(properties: &mut Properties, tls: &TlsProvider) -> Result<(), DestinationError> {
    let material = tls.load().await?;
    properties.insert("ssl.ca.pem".into(), encode_pem(&material.trust_anchors));
    if let Some(identity) = &material.identity {
        properties.insert("ssl.certificate.pem".into(), encode_pem(&identity.chain));
        properties.insert("ssl.key.pem".into(), encode_private_key(&identity.key)?);
    }
    let config = tls.config();
    properties.insert("enable.ssl.certificate.verification".into(), config.verifies_certificate.to_string());
    let algorithm = if config.verifies_hostname { "https" } else { "none" };
    properties.insert("ssl.endpoint.identification.algorithm".into(), algorithm.into());
    Ok(())
}

fn encode_private_key(key: &PrivateKeyDer) -> Result<String, DestinationError> {
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    encode_string(label, LineEnding::LF, key.secret_der()).map_err(|error| {
        DestinationError::for_destination(ErrorKind::Tls, format!("cannot encode the private key: {error}"))
    })
}
