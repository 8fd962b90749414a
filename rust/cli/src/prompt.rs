//! Asks the operator on standard error, and reads the answer from standard input.

use std::io::{self, IsTerminal};

use crate::error::CommandError;
use crate::output::escape_control_characters;

/// The end of the input is an empty answer.
pub fn read_answer(question: &str) -> io::Result<String> {
    eprint!("{} ", escape_control_characters(question));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().into())
}

pub fn require_confirmation(question: &str) -> Result<(), CommandError> {
    let answer = read_answer(&format!("{question} [y/N]"))?;
    if matches!(answer.to_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        // No terminal has echoed the end of the line.
        eprintln!();
    }
    Err(CommandError::NotConfirmed)
}
