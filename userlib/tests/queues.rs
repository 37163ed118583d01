//! What an interface that is built on completion queues needs: groups, receipts and batches.

use std::num::NonZeroU8;
use std::time::Duration;

use tagwire::{
    Access, Config, Endpoint, Error, Kind, Match, Op, Peer, RegionOptions, Remote, Request,
};

const PATIENCE: Duration = Duration::from_secs(30);
const GROUPS: [NonZeroU8; 2] = [NonZeroU8::MIN, NonZeroU8::MAX];

fn pair_with(config: &Config) -> (Endpoint, Endpoint, Peer) {
    let [left, right] = [(); 2].map(|()| Endpoint::open_with(config).unwrap());
    let peer = left.connect(right.address()).unwrap();
    (left, right, peer)
}

fn pair() -> (Endpoint, Endpoint, Peer) {
    pair_with(&Config::default())
}

#[test]
fn a_confirmed_send_needs_the_peer_but_no_receive() {
    let (left, right, peer) = pair();
    for len in [0, 8, 50_000] {
        assert!(left.post(Op::send(peer, 1, vec![7; len]).confirmed()).wait_timeout(PATIENCE));
        assert_eq!(right.irecv(1, vec![0; len]).wait().unwrap().bytes(), vec![7; len]);
    }
}

#[test]
fn waiting_on_a_queue_that_is_never_empty_runs_callbacks() {
    let (left, _right, peer) = pair();
    let (queue, (report, reports)) = (left.queue().unwrap(), std::sync::mpsc::channel());
    left.submit_then(Op::send(peer, 1, vec![]), move |_, _| report.send(()).unwrap());
    left.submit(Op::send(peer, 2, vec![]).queue(&queue));
    assert_eq!(queue.wait().unwrap().status.tag.low, 2);
    assert!(reports.try_recv().is_ok());
}

#[test]
fn a_send_that_is_also_synchronous_needs_a_receive() {
    let (left, right, peer) = pair();
    let send = || Op::send(peer, 1, vec![7]);
    for op in [send().confirmed().synchronous(), send().synchronous().confirmed()] {
        let request = left.post(op);
        // Receipts come in order, so one for the first send would be here by now.
        assert!(left.post(Op::send(peer, 2, vec![]).confirmed()).wait_timeout(PATIENCE));
        assert!(!request.test());
        right.recv(1, &mut [0]).unwrap();
        assert!(request.wait_timeout(PATIENCE));
    }
}

#[test]
fn a_group_is_cancelled_by_context_and_abandoned_in_silence() {
    let (left, right, peer) = pair();
    let (queue, never) = (right.queue().unwrap(), right.counter().unwrap());
    let back = right.connect(left.address()).unwrap();
    for (group, context) in [(0, 10), (0, 11), (1, 10)] {
        right.submit(Op::recv(1, vec![0; 8]).queue(&queue).group(GROUPS[group]).context(context));
    }
    right.submit(Op::send(back, 2, vec![0]).after(&never, 1).queue(&queue).group(GROUPS[0]));
    assert!(right.cancel_in(GROUPS[0], 10) && !right.cancel_in(GROUPS[0], 10));
    assert_eq!(queue.poll().unwrap().unwrap_err().error(), Error::Cancelled);

    right.abandon_group(GROUPS[0]);
    left.send(peer, 1, b"other").unwrap();
    assert_eq!(queue.wait().unwrap().context, 10);
    assert!(queue.poll().is_none() && right.take_error().is_none());
}

#[test]
fn a_batch_stops_where_it_is_told_and_offsets_start_at_the_base() {
    let (left, right, peer) = pair();
    let (queue, arrived) = (right.queue().unwrap(), right.counter().unwrap());
    right.submit(Op::multi_recv(1, vec![0; 12], 1).base(1000).queue(&queue).counter(&arrived));
    (0..3).for_each(|_| left.send(peer, 1, b"four").unwrap());
    arrived.wait(3, PATIENCE).unwrap();
    let mut offsets = Vec::new();
    queue.read(|records| {
        records.take_while(|it| {
            (it.kind() == Kind::Receive).then(|| offsets.push(it.offset())).is_some()
        })
    });
    assert_eq!(offsets, [1000, 1004, 1008]);
    assert_eq!(queue.poll().unwrap().unwrap().kind, Kind::MultiReceive);
}

#[test]
fn a_departed_peer_is_named_by_its_address_and_probes_are_reported() {
    let (left, right, peer) = pair();
    let wanted = Match::any().from_peer(Peer::unconnected(left.address()));
    left.send(peer, 1, b"last").unwrap();
    drop(left);
    let queue = right.queue().unwrap();
    queue.report_probe(5, right.wait_probe(wanted, PATIENCE));
    queue.report_probe(6, right.probe(2));
    let found = queue.poll().unwrap().unwrap();
    assert_eq!((found.kind, found.context, found.status.len), (Kind::Probe, 5, 4));
    assert_eq!(queue.poll().unwrap().unwrap_err().error(), Error::NoMessage);
    assert_eq!(right.recv(wanted, &mut [0; 4]).unwrap().len, 4);
    assert!(matches!(right.recv(wanted, &mut []), Err(Error::Peer { .. })));
}

#[test]
fn remote_reads_are_counted() {
    let (left, right, peer) = pair();
    let reads = right.counter().unwrap();
    let options = RegionOptions::new(Access::Read).read_counter(&reads);
    let region = right.register(vec![1; 100_000], options).unwrap();
    for len in [8, 100_000] {
        left.read(Remote::new(peer, region.key()), &mut vec![0; len]).unwrap();
    }
    assert_eq!(reads.wait(2, PATIENCE).unwrap().successes, 2);
}

#[test]
fn a_queue_hears_of_injects_that_never_left() {
    // With no eager path a message stays with its sender until a receive asks for it.
    let (left, right, peer) = pair_with(&Config::default().eager_limit(0));
    let queue = left.queue().unwrap();
    left.adopt_stray_errors((0.into(), 0.into()), (Some(&queue), None), None);
    (0..3).for_each(|_| left.inject(peer, 1, b"lost").unwrap());
    assert_eq!(left.backlog(peer), 0);
    right.disconnect(right.connect(left.address()).unwrap()).unwrap();
    assert!(matches!(queue.wait().unwrap_err().error(), Error::Peer { .. }));
    assert!(queue.poll().is_none() && left.deliver().is_ok());
}

#[test]
fn a_trigger_does_not_keep_an_operation_that_can_only_fail() {
    let (left, right, peer) = pair();
    let never = left.counter().unwrap();
    let later = |op: Op<'static>| left.post(op.after(&never, 1));
    let error = |request: Request<'_>| {
        assert!(request.wait_timeout(PATIENCE));
        request.wait().unwrap_err().error()
    };
    left.disconnect(peer).unwrap();
    assert!(matches!(error(later(Op::send(peer, 1, vec![]))), Error::Peer { .. }));

    // The old handle stands for the new connection, and so fails with it.
    assert!(right.progress_until(PATIENCE, || right.stats().peers == 0));
    left.connect(right.address()).unwrap();
    let request = later(Op::send(peer, 1, vec![]));
    assert!(!request.test());
    drop(right);
    assert!(matches!(error(request), Error::Peer { .. }));

    left.close(PATIENCE).unwrap();
    assert_eq!(error(later(Op::recv(1, vec![]))), Error::Closed);
}

#[test]
fn what_has_been_let_go_is_reported_nowhere() {
    let (left, right, peer) = pair();
    let queue = left.queue().unwrap();
    drop(left.post(Op::recv(1, vec![]).queue(&queue)));
    left.submit(Op::send(peer, 1, vec![0; 1 << 20]).queue(&queue).group(GROUPS[0]));
    right.wait_probe(1, PATIENCE).unwrap();
    left.abandon_group(GROUPS[0]);
    right.disconnect(right.connect(left.address()).unwrap()).unwrap();
    assert!(left.progress_until(PATIENCE, || left.stats().peers == 0));
    assert!(queue.poll().is_none() && left.take_error().is_none());
}
