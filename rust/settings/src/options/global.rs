//! The options that apply to the whole node.

use std::path::Path;
use std::time::Duration;

use keypulse_config::{Interval, ResolvedPath, Size, ValueError, parse_boolean, parse_duration};
use keypulse_route::SpoolConfig;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct GlobalOptions {
    /// Lists the names of additional routes. Each takes the options of the other sections, after the prefix
    /// `route-<name>-`. A name has up to 64 letters, digits and dashes.
    #[schemars(extend("format" = "list"))]
    pub routes: Option<String>,
    /// With `true`, Keypulse listens in every realm, including those created later. This needs Keycloak 26.1.
    #[schemars(extend("default" = false))]
    pub all_realms: bool,
    /// Lists additional fields to remove as secrets. A name matches every field whose name ends with it.
    #[schemars(extend("format" = "list"))]
    pub secret_fields: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SourceOptions {
    /// Names a UTF-8 properties file with Keypulse's options or KETE's. Keycloak's own sources take precedence
    /// over it. Keypulse reloads the file when its content changes.
    pub config_file: Option<ResolvedPath>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct SpoolOptions {
    /// Events are stored in this directory until they are delivered. Several nodes may share it.
    #[schemars(extend("default" = "data/keypulse"))]
    spool_dir: ResolvedPath,
    /// Limits the size of one node's spool. The spool also counts as full shortly before its volume is full.
    #[schemars(extend("default" = "10GiB"))]
    spool_max_size: Size<{ 4 << 20 }>,
    /// Keypulse calls fsync on the spool at this interval. A power failure can lose the events since the last call.
    #[schemars(extend("default" = "100ms"))]
    spool_sync_interval: Interval<1, 10_000>,
    /// Another node delivers the events of a stopped node after this time.
    #[schemars(extend("default" = "60s"))]
    spool_adopt_after: Interval<1_000, 86_400_000>,
    /// Delivered events are retained for `keypulse replay` for this time, such as `24h` or `7d`. They are deleted
    /// earlier if the spool needs the space.
    #[schemars(extend("default" = "off"))]
    retention: Retention,
}

impl SpoolOptions {
    pub fn into_config(self, home: &Path) -> SpoolConfig {
        let ResolvedPath(directory) = self.spool_dir;
        let Retention(retention) = self.retention;
        let system = rustix::system::uname();
        SpoolConfig {
            directory,
            max_size: self.spool_max_size.bytes(),
            sync_interval: self.spool_sync_interval.to_duration(),
            adopt_after: self.spool_adopt_after.to_duration(),
            retention,
            owner: format!("{} {}", system.nodename().to_string_lossy(), home.display()),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("format" = "`off`, or a duration from 1s to 10 years"))]
struct Retention(Option<Duration>);

impl TryFrom<String> for Retention {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        const TEN_YEARS: Duration = Duration::from_hours(3653 * 24);
        if parse_boolean(&text) == Ok(false) {
            return Ok(Self(None));
        }
        Ok(Self(Some(parse_duration(&text, Duration::from_secs(1)..=TEN_YEARS)?)))
    }
}
