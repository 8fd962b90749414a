//! The JNI entry points of `io.keypulse.bridge.Native`. Rust never calls into Java.
//!
//! No bug may end the JVM: every export runs inside [`guard`], which turns a panic into a Java exception.
//! Text crosses as UTF-8 bytes, since JNI's own strings use another encoding.

// Exporting a symbol is the only unsafe thing here.
#![allow(unsafe_code)]

mod error;
mod info;
mod log;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{JByteArray, JClass};
use jni::strings::JNIString;
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, EnvUnowned};
use keypulse_config::RuntimeSecrets;
use keypulse_engine::{Engine, IngestError, TransactionId};
use keypulse_event::snapshot;
use keypulse_settings::{ConfigLoader, describe_options};
use once_cell::sync::Lazy;

use crate::error::Error;
use crate::info::{EngineInfo, match_realm};

/// A handle is an index, so a wrong one panics and corrupts nothing.
static INSTANCES: Lazy<ArcSwap<Vec<Option<Arc<Instance>>>>> = Lazy::new(ArcSwap::default);

const NOT_RELEASED: &str = "the engine has not been released";

/// A thread keeps a buffer of up to this size.
const MAX_REUSED_BUFFER_BYTES: usize = 16 << 10;

thread_local! {
    static BUFFER: RefCell<Vec<i8>> = const { RefCell::new(Vec::new()) };
}

struct Instance {
    engine: Engine,
    runtime_secrets: RuntimeSecrets,
}

#[inline]
fn guard<'local, T: Default>(
    mut env: EnvUnowned<'local>,
    work: impl FnOnce(&mut Env<'local>) -> Result<T, Error>,
) -> T {
    let mut result = None;
    let outcome = env.with_env(|env| {
        work(env).map(|value| result = Some(value)).inspect_err(|error| {
            let Some(class) = error.exception_class() else { return };
            // `throw_new` returns an error in every case, since an exception is then pending.
            let _pending_exception = env.throw_new(class, JNIString::new(error.to_string()));
        })
    });
    // Resolving calls the JVM, so only a failure does it. It leaves a pending exception as it is.
    result.unwrap_or_else(|| {
        outcome.resolve::<ThrowRuntimeExAndDefault>();
        T::default()
    })
}

/// Takes no lock and no reference count, so request threads do not contend.
#[inline]
fn with_engine<T>(handle: jint, work: impl FnOnce(&Engine) -> T) -> T {
    work(&INSTANCES.load()[handle as usize].as_ref().expect(NOT_RELEASED).engine)
}

/// For a call that may block.
fn get_instance(handle: jint) -> Arc<Instance> {
    INSTANCES.load()[handle as usize].clone().expect(NOT_RELEASED)
}

/// Copies the array's first `length` bytes, with one call.
#[inline]
fn with_bytes<T>(
    env: &Env,
    array: &JByteArray,
    length: jint,
    work: impl FnOnce(&[u8]) -> Result<T, Error>,
) -> Result<T, Error> {
    BUFFER.with_borrow_mut(|buffer| {
        let length = length as usize;
        if buffer.len() < length {
            buffer.resize(length, 0);
        }
        array.get_region(env, 0, &mut buffer[..length])?;
        let outcome = work(bytemuck::cast_slice(&buffer[..length]));
        if length > MAX_REUSED_BUFFER_BYTES {
            *buffer = Vec::new();
        }
        outcome
    })
}

fn to_java_bytes<'local>(env: &mut Env<'local>, text: &impl ToString) -> Result<JByteArray<'local>, Error> {
    Ok(env.byte_array_from_slice(text.to_string().as_bytes())?)
}

macro_rules! exports {
    ($(fn $name:ident<$local:lifetime>($env:pat_param $(, $argument:ident: $type:ty)*) -> $result:ty $body:block)*) => {$(
        #[allow(non_snake_case)]
        #[unsafe(export_name = concat!("Java_io_keypulse_bridge_Native_", stringify!($name)))]
        extern "system" fn $name<$local>(env: EnvUnowned<$local>, _class: JClass<$local> $(, $argument: $type)*) -> $result {
            guard(env, |$env| $body)
        }
    )*};
}

exports! {
    fn getVersion<'a>(env) -> JByteArray<'a> {
        to_java_bytes(env, &env!("CARGO_PKG_VERSION"))
    }

    fn getOptionMetadata<'a>(env) -> JByteArray<'a> {
        to_java_bytes(env, &describe_options())
    }

    fn pollLogLines<'a>(env, timeout_millis: jint) -> JByteArray<'a> {
        to_java_bytes(env, &log::poll_lines(Duration::from_millis(timeout_millis as u64)))
    }

    fn setDebugLogging<'a>(_, is_enabled: jboolean) -> () {
        log::set_debug_enabled(is_enabled);
        Ok(())
    }

    fn configure<'a>(env, input: JByteArray<'a>) -> jint {
        log::install_subscriber();
        let input = serde_json::from_slice(&env.convert_byte_array(input)?);
        let loader = ConfigLoader::new(input.map_err(|_| Error::VersionMismatch)?);
        let runtime_secrets = loader.runtime_secrets().clone();
        let instance = Arc::new(Instance { engine: Engine::new(Arc::new(loader))?, runtime_secrets });
        let earlier = INSTANCES.rcu(|instances| [&instances[..], &[Some(instance.clone())]].concat());
        Ok(earlier.len() as jint)
    }

    fn getInfo<'a>(env, handle: jint) -> JByteArray<'a> {
        to_java_bytes(env, &serde_json::json!(EngineInfo::new(&with_engine(handle, Engine::config))))
    }

    fn getGeneration<'a>(_, handle: jint) -> jlong {
        Ok(with_engine(handle, |engine| engine.generation()) as jlong)
    }

    fn setRuntimeSecret<'a>(env, handle: jint, name: JByteArray<'a>, value: JByteArray<'a>) -> () {
        let name = env.convert_byte_array(name)?;
        get_instance(handle).runtime_secrets.supply(&String::from_utf8_lossy(&name), env.convert_byte_array(value)?);
        Ok(())
    }

    fn start<'a>(_, handle: jint) -> () {
        Ok(get_instance(handle).engine.start()?)
    }

    fn matchRealm<'a>(env, handle: jint, realm: JByteArray<'a>) -> jint {
        Ok(match_realm(&with_engine(handle, Engine::config), &env.convert_byte_array(realm)?))
    }

    fn matchRoutes<'a>(env, handle: jint, snapshots: JByteArray<'a>, length: jint) -> jint {
        with_bytes(env, &snapshots, length, |snapshots| Ok(get_instance(handle).engine.compute_needs(snapshots)?.bits().into()))
    }

    fn findSubjectUserId<'a>(env, snapshots: JByteArray<'a>, length: jint) -> JByteArray<'a> {
        let user = with_bytes(env, &snapshots, length, |snapshots| {
            Ok(snapshot::parse_first(snapshots).map_err(IngestError::from)?.subject_user_id().unwrap_or_default().to_vec())
        })?;
        Ok(env.byte_array_from_slice(&user)?)
    }

    fn prepare<'a>(env, handle: jint, snapshots: JByteArray<'a>, length: jint, bypasses_quota: jboolean) -> jlong {
        with_bytes(env, &snapshots, length, |snapshots| {
            let prepared = with_engine(handle, |engine| engine.prepare(snapshots, bypasses_quota))?;
            Ok(prepared.map_or(0, |TransactionId(id)| id as jlong))
        })
    }

    fn commit<'a>(_, handle: jint, transaction_id: jlong) -> () {
        with_engine(handle, |engine| engine.commit(TransactionId(transaction_id as u64)));
        Ok(())
    }

    fn rollback<'a>(_, handle: jint, transaction_id: jlong) -> () {
        get_instance(handle).engine.rollback(TransactionId(transaction_id as u64));
        Ok(())
    }

    fn markInDoubt<'a>(_, handle: jint, transaction_id: jlong) -> () {
        get_instance(handle).engine.mark_in_doubt(TransactionId(transaction_id as u64));
        Ok(())
    }

    fn publish<'a>(env, handle: jint, snapshots: JByteArray<'a>, length: jint) -> () {
        with_bytes(env, &snapshots, length, |snapshots| Ok(get_instance(handle).engine.publish(snapshots)?))
    }

    fn getStatus<'a>(env, handle: jint, with_backlogs: jboolean) -> JByteArray<'a> {
        to_java_bytes(env, &serde_json::json!(get_instance(handle).engine.collect_status(with_backlogs)?))
    }

    fn stop<'a>(_, handle: jint) -> () {
        get_instance(handle).engine.stop();
        Ok(())
    }

    fn release<'a>(_, handle: jint) -> () {
        INSTANCES.rcu(|instances| {
            let mut remaining = Vec::clone(instances);
            remaining[handle as usize] = None;
            remaining
        });
        Ok(())
    }
}
