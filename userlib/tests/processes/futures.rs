//! Awaiting, and naming, processes that exit, are killed or are stopped.

use std::time::Duration;

use tagwire::{Address, Cause, Endpoint, Error, Match};

use crate::child::{UDP, program};
use crate::common::{LONG, MOMENT, assert_lost};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

#[test]
fn the_messages_of_a_process_that_has_exited_are_received_by_its_address() {
    let mut program = program(|parent| {
        let endpoint = Endpoint::open().unwrap();
        let peer = endpoint.connect(Address::from_bits(parent.hear())).unwrap();
        (0..3).for_each(|tag| endpoint.send_values(peer, tag, &[tag; 1000]).unwrap());
        parent.say(endpoint.address().to_bits());
        std::process::exit(0);
    });
    for device in ["emu", UDP] {
        program.device = device.to_owned();
        let (endpoint, child) = (program.open(), program.start());
        child.line.say(endpoint.address().to_bits());
        let address = Address::from_bits(child.line.hear());
        child.finish();
        let held = endpoint.peer(address).unwrap();
        block_on(endpoint.departed(held));
        assert_lost(endpoint.connect(address), address);
        for (tag, peer) in [(2, held), (0, endpoint.peer(address).unwrap()), (1, held)] {
            let message = endpoint.recv_vec::<u64>(Match::tag(tag).from_peer(peer)).unwrap();
            assert_eq!(message.buffer, [tag; 1000]);
        }
        assert_lost(endpoint.recv(Match::any().from_peer(held), &mut []), address);
    }
}

#[test]
fn a_kill_wakes_the_future_of_a_peer_that_nothing_else_waits_for() {
    let mut program = program(|parent| {
        let _endpoint = parent.join();
        parent.hear();
    });
    for device in ["emu", UDP] {
        program.device = device.to_owned();
        let endpoint = program.open();
        let (mut child, peer) = program.meet(&endpoint);
        let killer = std::thread::spawn(move || {
            std::thread::sleep(MOMENT);
            child.kill();
        });
        assert_lost(Err::<(), _>(block_on(endpoint.departed(peer))), peer.address());
        killer.join().unwrap();
    }
}

#[test]
fn an_awaited_connect_to_a_stopped_process_ends_at_the_timeout() {
    let mut program = program(|parent| {
        let endpoint = Endpoint::open().unwrap();
        parent.say(endpoint.address().to_bits());
        parent.hear();
    });
    program.timeout = Duration::from_millis(200);
    for device in ["emu", UDP] {
        program.device = device.to_owned();
        let (endpoint, child) = (program.open(), program.start());
        let address = Address::from_bits(child.line.hear());
        child.stop();
        let silent = Error::Peer { address, cause: Cause::Silent };
        assert_eq!(block_on(endpoint.connect_async(address)), Err(silent));
    }
}

#[test]
fn a_failed_scope_gets_its_slice_back_from_a_sender_that_has_stopped() {
    const LEN: usize = 4 << 20;
    let mut program = program(|parent| {
        let (endpoint, peer) = parent.join();
        _ = endpoint.isend(peer, 1, vec![1; LEN]).wait();
        parent.hear();
    });
    program.timeout = Duration::from_secs(2);
    let endpoint = program.open();
    let (child, _) = program.meet(&endpoint);
    endpoint.wait_probe(1, LONG).unwrap().unwrap();
    child.stop();

    let mut row = vec![0_u8; LEN];
    let failed = endpoint.scope(|scope| {
        scope.irecv(1, &mut row);
        Err::<(), _>(Error::Timeout)
    });
    assert_eq!(failed, Err(Error::Timeout));
    child.resume();
    assert_eq!(endpoint.recv(1, &mut []), Err(Error::Withdrawn));
    endpoint.progress_until(MOMENT, || false);
    assert!(row == vec![0; LEN]);
}
