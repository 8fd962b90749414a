use amq_protocol::protocol::{AMQPClass, basic};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::confirms::{Confirm, ConfirmTracker};
use crate::frame::method;

const FIRST_TAG: u64 = 100;

pub fn create_confirm(confirm: Confirm, delivery_tag: u64, multiple: bool) -> AMQPClass {
    match confirm {
        Confirm::Ack => method!(Basic, basic, Ack(basic::Ack { delivery_tag, multiple })),
        Confirm::Nack => method!(Basic, basic, Nack(basic::Nack { delivery_tag, multiple, requeue: false })),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn confirms_in_any_order_keep_each_result(
        expected in vec(prop_oneof![3 => Just(Confirm::Ack), 1 => Just(Confirm::Nack)], 1..40),
        choices in vec(any::<(Index, bool)>(), 40),
    ) {
        let mut tracker = ConfirmTracker::new(FIRST_TAG, expected.len());
        // Tags outside the attempt are ignored.
        tracker.handle_method(create_confirm(Confirm::Ack, FIRST_TAG - 1, true));
        tracker.handle_method(create_confirm(Confirm::Ack, FIRST_TAG + expected.len() as u64, true));
        let mut unconfirmed = Vec::from_iter(0..expected.len());
        for (choice, prefers_multiple) in choices {
            if unconfirmed.is_empty() {
                break;
            }
            prop_assert!(!tracker.is_complete());
            let index = *choice.get(&unconfirmed);
            let is_multiple = prefers_multiple
                && unconfirmed.iter().all(|&other| other > index || expected[other] == expected[index]);
            tracker.handle_method(create_confirm(expected[index], FIRST_TAG + index as u64, is_multiple));
            unconfirmed.retain(|&other| other > index || (other < index && !is_multiple));
            let confirmed_count = unconfirmed.first().copied().unwrap_or(expected.len());
            prop_assert_eq!(Vec::from_iter(tracker.leading_confirms()), &expected[..confirmed_count]);
        }
        prop_assert!(tracker.is_complete());
    }
}
