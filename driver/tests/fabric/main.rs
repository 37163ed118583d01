//! The fabric NIC's driver, without the MQ. Every case runs twice: with the model on the caller's
//! thread, and with it on another thread, completing late.

mod cases;
mod model;
mod pool;
mod station;

use std::time::Duration;

use tagwire_driver::bus::Emulated;
use tagwire_hw_emu::fabric::Fabric;
use tagwire_hw_emu::late::Late;

fn inline() -> Emulated<Fabric> {
    Emulated::new(Fabric::default())
}

fn late() -> Emulated<Late<Fabric>> {
    Emulated::new(Late::new(Fabric::default(), Duration::from_micros(20)).unwrap())
}

macro_rules! on_both {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[test]
            fn inline() {
                crate::cases::$case(crate::inline);
            }

            #[test]
            fn late() {
                crate::cases::$case(crate::late);
            }
        }
    )*};
}

on_both!(
    messages_keep_their_order_on_both_paths_and_round_the_rings,
    every_header_arrives_whatever_the_payloads_before_it_held,
    a_full_link_refuses_and_loses_nothing,
    transfers_arrive_whole_between_private_and_shared_buffers,
    a_poll_ends_between_a_message_and_bulk_data,
    eager_messages_do_not_starve_a_transfer,
    a_transfer_that_fits_the_pool_ends_without_its_receiver,
    progress_shows_only_while_the_receiver_takes_a_transfer,
    a_pulled_transfer_is_whole_only_once_its_sender_confirms_it,
    a_revoked_sink_is_never_written,
    a_withdrawn_transfer_is_not_whole,
    the_table_of_expected_receives_fills_and_empties,
    a_signal_stops_a_sender_within_one_window,
    a_signal_shows_at_once_and_outlives_its_link,
    crossing_connects_make_one_link,
    closing_delivers_what_was_sent_and_returns_buffers,
    an_absent_port_or_another_job_is_refused_at_once,
    an_armed_port_wakes_for_a_packet_and_for_credit,
);
