use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::{GzDecoder, ZlibDecoder};
use keypulse_destination::{
    Batch, Destination, DestinationConfig, DestinationError, ErrorKind, ErrorScope, RecordStatus, Records,
    SendResult,
};
use reqwest::header::{HeaderMap, RETRY_AFTER};

use super::fixture::{MockServer, build_destination, create_record, format_response, parse_config};
use crate::error::parse_retry_after;
use crate::signature::create_signature_headers;

async fn send(destination: &Arc<dyn Destination>, partition: &str, records: Records) -> SendResult {
    destination.clone().create_producer(partition).send(records).await
}

/// Also asserts that exactly the errors of a record's scope are final.
fn unwrap_error(result: SendResult) -> DestinationError {
    match result {
        SendResult::Failed(error) if error.scope != ErrorScope::Record => error,
        SendResult::PerRecord(statuses) => match &statuses[..] {
            [RecordStatus::Rejected(error)] if error.scope == ErrorScope::Record => error.clone(),
            other => panic!("unexpected statuses: {other:?}"),
        },
        other => panic!("unexpected result: {other:?}"),
    }
}

async fn send_expecting_error(url: &str, options: &str) -> DestinationError {
    unwrap_error(send(&build_destination(url, options), "shop\tkey", create_record(&[])).await)
}

fn create_batch() -> Arc<Batch> {
    let mut batch = Batch::default();
    for id in ["1", "2", "3"] {
        let mut properties = vec![
            ("X-Team", "iam"),
            ("eventtype", "LOGIN"),
            ("contenttype", "application/json"),
            ("eventid", id),
        ];
        if id != "2" {
            properties.push(("indoubt", "true"));
        }
        batch.push_encoded(None, &properties, id.as_bytes());
    }
    Arc::new(batch)
}

#[tokio::test]
async fn sends_properties_and_credentials_as_headers() {
    let server = MockServer::with_status(204).await;
    let options = "method=put\nusername=a\npassword=b\napi-key=k\napi-key-header=X-Key";
    let destination = build_destination(&format!("{}/hook", server.url), options);
    let properties =
        [("Content-Type", "overridden"), ("X-Team", "iam"), ("contenttype", "a/b"), ("eventid", "7")];
    assert_eq!(send(&destination, "key", create_record(&properties)).await, SendResult::Acknowledged);

    let request = &server.requests()[0];
    assert_eq!(request.method, "PUT");
    assert_eq!(request.target, "/hook");
    assert_eq!(request.body, b"{}");
    for (name, expected) in [
        ("content-type", "a/b"),
        ("x-team", "iam"),
        ("x-eventid", "7"),
        ("authorization", "Basic YTpi"),
        ("x-key", "k"),
    ] {
        assert_eq!(Vec::from_iter(request.headers.get_all(name)), [expected]);
    }
}

#[tokio::test]
async fn escapes_event_text_in_url() {
    let server = MockServer::with_status(204).await;
    let destination = build_destination(&format!("{}/a/{{realm}}/b?user={{userId}}", server.url), "");
    let mut partition = Vec::new();
    for value in ["..", "x\t/&#"] {
        destination.address_escape()(value.as_bytes(), &mut partition);
        partition.push(b'\t');
    }
    destination.append_partition_suffix(&mut partition, b"key\twith tab");
    send(&destination, str::from_utf8(&partition).unwrap(), create_record(&[])).await;
    assert_eq!(server.requests()[0].target, "/a/%252E%252E/b?user=x%09%2F%26%23");
}

#[tokio::test]
async fn signs_before_compression() {
    let server = MockServer::with_status(204).await;
    let destination = build_destination(&server.url, "secret=whsec_c2VjcmV0\ncontent-encoding=gzip");
    send(&destination, "key", create_record(&[("eventid", "7")])).await;

    let request = &server.requests()[0];
    assert_eq!(request.headers["content-encoding"], "gzip");
    assert_eq!(std::io::read_to_string(GzDecoder::new(&request.body[..])).unwrap(), "{}");
    let timestamp: i64 = request.headers["webhook-timestamp"].to_str().unwrap().parse().unwrap();
    assert!((timestamp - keypulse_event::current_time_millis() / 1000).abs() < 60);
    for (name, expected) in
        create_signature_headers(&["whsec_c2VjcmV0".into()], "7", timestamp, b"{}").unwrap()
    {
        assert_eq!(request.headers[name], expected);
    }
}

#[tokio::test]
async fn encodes_base64_after_compression() {
    let server = MockServer::with_status(204).await;
    let mut config = parse_config(&server.url, "content-encoding=deflate");
    config.is_base64 = true;
    send(&config.build(), "key", create_record(&[])).await;

    let request = &server.requests()[0];
    assert_eq!(request.headers["content-transfer-encoding"], "base64");
    let mut body = Vec::new();
    ZlibDecoder::new(&STANDARD.decode(&request.body).unwrap()[..]).read_to_end(&mut body).unwrap();
    assert_eq!(body, b"{}");
}

#[tokio::test]
async fn rereads_secret_files() {
    let server = MockServer::with_status(204).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let destination = build_destination(&server.url, &format!("api-key-file={}", file.path().display()));
    for (index, api_key) in ["first", "second"].into_iter().enumerate() {
        std::fs::write(&file, api_key).unwrap();
        send(&destination, "key", create_record(&[])).await;
        assert_eq!(server.requests()[index].headers["x-api-key"], api_key);
    }
    std::fs::write(&file, "two\nlines").unwrap();
    assert_eq!(
        unwrap_error(send(&destination, "key", create_record(&[])).await).kind,
        ErrorKind::InvalidSecret
    );
    file.close().unwrap();
    assert_eq!(
        unwrap_error(send(&destination, "key", create_record(&[])).await).kind,
        ErrorKind::InvalidSecret
    );
}

#[tokio::test]
async fn batch_has_stable_id_and_lists_records_in_doubt() {
    let server = MockServer::with_status(200).await;
    let destination = build_destination(&server.url, "batch-format=array");
    let batch = create_batch();
    for records in [Records::all(batch.clone()), Records::all(batch.clone()), Records::isolated(batch, 1)] {
        assert_eq!(send(&destination, "0 of 32", records).await, SendResult::Acknowledged);
    }

    let [first, retry, isolated] = &server.requests()[..] else { panic!("expected three requests") };
    assert_eq!(first.body, b"[1,2,3]");
    assert_eq!(first.headers["x-team"], "iam");
    assert!(!first.headers.contains_key("x-eventtype") && !first.headers.contains_key("x-indoubt"));
    assert_eq!(Vec::from_iter(first.headers.get_all("x-indoubt-ids")), ["1", "3"]);
    assert_eq!(first.headers["x-eventid"], retry.headers["x-eventid"]);
    assert_eq!(isolated.body, b"[2]");
    assert!(!isolated.headers.contains_key("x-indoubt-ids"));
    assert_ne!(first.headers["x-eventid"], isolated.headers["x-eventid"]);
}

#[tokio::test]
async fn rejected_batch_is_left_to_engine() {
    let server = MockServer::with_status(422).await;
    let destination = build_destination(&server.url, "batch-format=ndjson");
    let result = send(&destination, "0 of 32", Records::all(create_batch())).await;
    assert!(matches!(result, SendResult::BatchRejected(_)), "{result:?}");
    let [request] = &server.requests()[..] else { panic!("expected one request") };
    assert_eq!(request.body, b"1\n2\n3\n");
    assert_eq!(request.headers["content-type"], "application/x-ndjson");
}

#[tokio::test]
async fn status_decides_kind_and_scope() {
    use ErrorScope::{Destination, Partition, Record};
    for (status, kind, scope) in [
        (302, ErrorKind::Protocol, Destination),
        (400, ErrorKind::Invalid, Record),
        (401, ErrorKind::Unauthenticated, Destination),
        (403, ErrorKind::PermissionDenied, Destination),
        (404, ErrorKind::NotFound, Destination),
        (405, ErrorKind::Invalid, Destination),
        (408, ErrorKind::Timeout, Partition),
        (410, ErrorKind::NotFound, Destination),
        (413, ErrorKind::TooLarge, Record),
        (414, ErrorKind::TooLarge, Partition),
        (422, ErrorKind::Invalid, Record),
        (429, ErrorKind::Throttled, Destination),
        (431, ErrorKind::TooLarge, Partition),
        (500, ErrorKind::Unavailable, Partition),
        (503, ErrorKind::Unavailable, Destination),
    ] {
        let server =
            MockServer::start(move |_| format_response(status, "Location: /other\r\n", "reason")).await;
        let error = send_expecting_error(&server.url, "").await;
        assert_eq!((error.kind, error.scope), (kind, scope), "{status}");
        assert!(error.message.starts_with(&format!("the endpoint responded with {status}")), "{error}");
        assert_eq!(error.message.ends_with(": reason"), scope == Record, "{error}");
        assert_eq!(server.requests().len(), 1);

        let error = send_expecting_error(&format!("{}/{{realm}}", server.url), "").await;
        assert_eq!(error.scope, if scope == Record { Record } else { Partition }, "{status}");
    }
}

#[tokio::test]
async fn large_metadata_is_fault_of_record() {
    let server = MockServer::with_status(431).await;
    let destination = build_destination(&format!("{}/{{realm}}", server.url), "");
    let padding = "x".repeat(3000);
    let in_header = send(&destination, "shop\t", create_record(&[("padding", &padding)])).await;
    assert_eq!(unwrap_error(in_header).scope, ErrorScope::Record);
    let in_url = send(&destination, &padding, create_record(&[])).await;
    assert_eq!(unwrap_error(in_url).scope, ErrorScope::Record);
    assert_eq!(
        send_expecting_error(&server.url, &format!("token={padding}")).await.scope,
        ErrorScope::Partition
    );
}

#[tokio::test]
async fn reports_retry_after() {
    let server = MockServer::start(|_| format_response(429, "Retry-After: 7\r\n", "")).await;
    assert_eq!(send_expecting_error(&server.url, "").await.retry_after, Some(Duration::from_secs(7)));

    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
    for (text, expected) in [
        ("Thu, 01 Jan 1970 00:01:30 GMT", Some(Duration::from_secs(30))),
        ("Thu, 01 Jan 1970 00:00:30 GMT", None),
        ("soon", None),
    ] {
        assert_eq!(
            parse_retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]), now),
            expected
        );
    }
}

#[tokio::test]
async fn reason_omits_echoed_secrets() {
    let server = MockServer::start(|request| {
        let echo = |name: &str| request.headers[name].to_str().unwrap().replace("Basic ", "");
        let echoes = [echo("authorization"), echo("x-api-key"), echo("x-custom"), request.target.clone()];
        format_response(400, "", &format!("no good: {} pass-2 sign-3 sign-4 query-6.", echoes.join(" ")))
    })
    .await;
    let options = "username=a\npassword=pass-2\napi-key=key-1\nsecret=sign-3\nprevious-secret=sign-4";
    let destination = build_destination(&format!("{}/T0/path-secret-5?k=query-6", server.url), options);
    let error = unwrap_error(send(&destination, "key", create_record(&[("X-Custom", "header-7")])).await);
    let masks = ["**********"; 8].join(" ");
    assert_eq!(error.message, format!("the endpoint responded with 400 Bad Request: no good: {masks}."));
}

#[tokio::test]
async fn reads_bounded_part_of_endless_response() {
    let head = "HTTP/1.1 400 X\r\nContent-Length: 999999999999\r\n\r\n";
    let server = MockServer::start(move |_| format!("{head}{}", "x".repeat(4 << 20))).await;
    let error = send_expecting_error(&server.url, "").await;
    assert_eq!(error.message, format!("the endpoint responded with 400 Bad Request: {}...", "x".repeat(512)));
}

#[tokio::test]
async fn stalled_body_does_not_fail_success() {
    let server = MockServer::start(|_| "HTTP/1.1 200 X\r\nContent-Length: 9\r\n\r\nabc".into()).await;
    let result = send(&build_destination(&server.url, ""), "key", create_record(&[])).await;
    assert_eq!(result, SendResult::Acknowledged);
}

#[tokio::test]
async fn reuses_connection() {
    let server = MockServer::start(|_| format_response(500, "", &"x".repeat(100_000))).await;
    let destination = build_destination(&server.url, "");
    for _ in 0..5 {
        send(&destination, "key", create_record(&[])).await;
        // The connection returns to the pool in a task of its own.
        tokio::task::yield_now().await;
    }
    let requests = server.requests();
    assert!(requests.iter().all(|request| request.client_port == requests[0].client_port));
}

#[tokio::test]
async fn silent_endpoint_times_out() {
    let server = MockServer::start(|_| String::new()).await;
    let mut config = parse_config(&server.url, "");
    config.timeout = Duration::from_millis(50);
    let error = unwrap_error(send(&config.build(), "key", create_record(&[])).await);
    assert_eq!((error.kind, error.scope), (ErrorKind::Timeout, ErrorScope::Partition));
}

#[tokio::test]
async fn refused_connection_fails_destination_without_quoting_url() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let error = send_expecting_error(&format!("http://{}/marker", socket.local_addr().unwrap()), "").await;
    assert_eq!((error.kind, error.scope), (ErrorKind::Connect, ErrorScope::Destination));
    assert!(!error.message.contains("marker"), "{error}");
}

#[tokio::test]
async fn health_check_sends_only_head() {
    for (status, expected_kind) in [
        (204, None),
        (400, None),
        (404, None),
        (405, None),
        (301, Some(ErrorKind::Protocol)),
        (401, Some(ErrorKind::Unauthenticated)),
        (403, Some(ErrorKind::Unauthenticated)),
        (410, Some(ErrorKind::NotFound)),
        (503, Some(ErrorKind::Unavailable)),
    ] {
        let server = MockServer::with_status(status).await;
        let destination = build_destination(&server.url, "token=t\nbatch-format=array");
        let result = destination.check_health("", &[("X-Team", "iam")]).await;
        assert_eq!(result.err().map(|error| error.kind), expected_kind, "{status}");
        let [request] = &server.requests()[..] else { panic!("expected one request") };
        assert_eq!(request.method, "HEAD");
        assert_eq!(request.headers["authorization"], "Bearer t");
        assert_eq!(request.headers["x-team"], "iam");
    }
}
