//! What every command receives.

use std::io;

use tokio::runtime::{Builder, Runtime};

use crate::arguments::GlobalOptions;

pub struct Context {
    pub options: GlobalOptions,
    pub runtime: Runtime,
}

impl Context {
    pub fn new(options: GlobalOptions) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(Self { options, runtime })
    }
}
