//! What only Keycloak's jars contain: the names of its event types, and the installed extensions.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use cafebabe::{FieldAccessFlags, ParseOptions};
use keypulse_event::filter::EventCatalog;
use zip::ZipArchive;

const LISTENER_SERVICES: &str = "META-INF/services/org.keycloak.events.EventListenerProviderFactory";
const EVENT_TYPE_SERVICES: &str = "META-INF/services/org.keycloak.events.EventTypeProviderFactory";
const KETE_PACKAGE: &str = "io.github.fortunen.kete.";

pub(super) struct JarMetadata {
    /// It has no event types if they are not all known. No type name is validated then.
    pub catalog: EventCatalog,
    pub has_global_listeners: bool,
    pub has_kete_jar: bool,
    /// From Keycloak 27 on, an extension can register event types. Only running its code reveals their names.
    pub has_custom_event_types: bool,
}

impl JarMetadata {
    pub fn read(home: &Path) -> Self {
        let mut server_jar = find_server_jar(home);
        let catalog = server_jar.as_mut().and_then(read_catalog);
        let mut metadata = Self {
            catalog: catalog.unwrap_or_else(create_fallback_catalog),
            has_global_listeners: server_jar.as_mut().and_then(supports_global_listeners).unwrap_or(true),
            has_kete_jar: false,
            has_custom_event_types: false,
        };
        for mut jar in list_files(&home.join("providers")).filter_map(|path| Jar::open(&path)) {
            let listeners = jar.read_entry(LISTENER_SERVICES).unwrap_or_default();
            metadata.has_kete_jar |= String::from_utf8_lossy(&listeners).contains(KETE_PACKAGE);
            metadata.has_custom_event_types |= jar.read_entry(EVENT_TYPE_SERVICES).is_some();
        }
        if metadata.has_custom_event_types {
            metadata.catalog.event_types.clear();
        }
        metadata
    }
}

struct Jar {
    archive: ZipArchive<File>,
}

impl Jar {
    fn open(path: &Path) -> Option<Self> {
        Some(Self { archive: ZipArchive::new(File::open(path).ok()?).ok()? })
    }

    fn read_entry(&mut self, name: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.archive.by_name(name).ok()?.read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// `class_name` is relative to the package `org.keycloak.events`.
    fn read_enum_constants(&mut self, class_name: &str) -> Option<Vec<String>> {
        let bytes = self.read_entry(&format!("org/keycloak/events/{class_name}.class"))?;
        let class =
            cafebabe::parse_class_with_options(&bytes, ParseOptions::default().parse_bytecode(false)).ok()?;
        let constants =
            class.fields.iter().filter(|field| field.access_flags.contains(FieldAccessFlags::ENUM));
        Some(constants.map(|field| field.name.to_string()).collect())
    }
}

fn find_server_jar(home: &Path) -> Option<Jar> {
    let path = list_files(&home.join("lib/lib/main")).find(|path| {
        path.file_name().is_some_and(|name| name.to_string_lossy().contains("keycloak-server-spi-private"))
    });
    Jar::open(&path?)
}

fn read_catalog(server_jar: &mut Jar) -> Option<EventCatalog> {
    // From Keycloak 27 on, `EventType` is an interface, which the enum `BuiltinEventType` implements.
    let event_types = server_jar
        .read_enum_constants("BuiltinEventType")
        .or_else(|| server_jar.read_enum_constants("EventType"))?;
    Some(EventCatalog {
        event_types,
        resource_types: server_jar.read_enum_constants("admin/ResourceType")?,
        operations: server_jar.read_enum_constants("admin/OperationType")?,
    })
}

/// For a home directory without Keycloak's jars. It is enough to expand `@audit`.
fn create_fallback_catalog() -> EventCatalog {
    EventCatalog {
        event_types: Vec::new(),
        resource_types: vec!["*".into()],
        operations: ["CREATE", "UPDATE", "DELETE", "ACTION"].map(Into::into).into(),
    }
}

fn supports_global_listeners(server_jar: &mut Jar) -> Option<bool> {
    let bytes = server_jar.read_entry("org/keycloak/events/EventListenerProviderFactory.class")?;
    let class = cafebabe::parse_class(&bytes).ok()?;
    Some(class.methods.iter().any(|method| method.name == "isGlobal"))
}

fn list_files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
