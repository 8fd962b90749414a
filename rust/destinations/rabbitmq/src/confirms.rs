//! Collects the broker's confirms and returns for the messages of one attempt.

use std::collections::VecDeque;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::types::ShortString;

use crate::frame::method;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confirm {
    Ack,
    Nack,
}

pub(crate) struct ConfirmTracker {
    first_delivery_tag: u64,
    confirms: Vec<Option<Confirm>>,
    /// Every message before this index is confirmed.
    first_unconfirmed: usize,
    /// The routing keys of the unroutable messages, in order. The broker returns a message before it
    /// confirms it.
    pub returned_keys: VecDeque<ShortString>,
}

impl ConfirmTracker {
    pub fn new(first_delivery_tag: u64, message_count: usize) -> Self {
        Self {
            first_delivery_tag,
            confirms: vec![None; message_count],
            first_unconfirmed: 0,
            returned_keys: VecDeque::new(),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.first_unconfirmed == self.confirms.len()
    }

    pub fn handle_method(&mut self, method: AMQPClass) {
        match method {
            method!(Basic, basic, Ack(ack)) => {
                self.handle_confirm(ack.delivery_tag, ack.multiple, Confirm::Ack)
            }
            method!(Basic, basic, Nack(nack)) => {
                self.handle_confirm(nack.delivery_tag, nack.multiple, Confirm::Nack);
            }
            method!(Basic, basic, Return(message)) => self.returned_keys.push_back(message.routing_key),
            _ => {}
        }
    }

    /// The confirms up to the first message that has none.
    pub fn leading_confirms(&self) -> impl Iterator<Item = Confirm> {
        self.confirms.iter().map_while(|&confirm| confirm)
    }

    /// Confirms arrive in any order. With `is_multiple`, one also covers all earlier unconfirmed messages.
    fn handle_confirm(&mut self, delivery_tag: u64, is_multiple: bool, confirm: Confirm) {
        let Some(offset) = delivery_tag.checked_sub(self.first_delivery_tag) else { return };
        let last_index = offset as usize;
        let first_index = if is_multiple { self.first_unconfirmed } else { last_index };
        for entry in self.confirms.get_mut(first_index..=last_index).unwrap_or_default() {
            entry.get_or_insert(confirm);
        }
        while let Some(Some(_)) = self.confirms.get(self.first_unconfirmed) {
            self.first_unconfirmed += 1;
        }
    }
}
