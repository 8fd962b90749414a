//! `keypulse drain`.

use keypulse_engine::admin::LockState;
use keypulse_spool::Slots;

use crate::arguments::DeliveryArguments;
use crate::context::Context;
use crate::error::CommandError;
use crate::output::{format_count, print_note};
use crate::report::Report;
use crate::spool_client::SpoolClient;

pub fn run(context: &Context, arguments: &DeliveryArguments) -> Result<(), CommandError> {
    let client = SpoolClient::open(context)?;
    let statuses = client.fetch_statuses_unchecked()?;
    let mut unlocked_slots = Vec::new();
    for status in &statuses {
        if status.lock_state == LockState::Unlocked {
            unlocked_slots.push(status);
        } else {
            print_note(format!("Skipping {}: another process is using it.", status.slot.display()));
        }
    }
    if unlocked_slots.is_empty() && !statuses.is_empty() {
        return Err(CommandError::AllSlotsInUse);
    }

    let mut report = Report::default();
    let mut dead_letter_count = 0;
    for status in unlocked_slots {
        report.track_request(|on_reply| client.drain_slot(&status.slot, arguments.idle_timeout, on_reply));
        dead_letter_count += status.routes.iter().map(|route| route.dead_letters).sum::<u64>();
    }
    for slot in client.list_slots(Slots::list_newer)? {
        report.record_error(CommandError::NewerSlotFormat { slot });
    }
    if dead_letter_count > 0 {
        let dead_letters = format_count(dead_letter_count, "dead letter");
        print_note(format!("The spool still has {dead_letters}. See: keypulse dead-letters list"));
    }
    report.finish(context, "Delivered", "event")
}
