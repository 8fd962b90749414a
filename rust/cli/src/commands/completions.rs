//! `keypulse completions`.

use std::io::{self, Write};

use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::Arguments;
use crate::error::CommandError;

pub fn run(shell: Shell) -> Result<(), CommandError> {
    // `generate` panics on a write error, such as a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "keypulse", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
