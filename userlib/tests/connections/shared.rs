use std::time::Duration;

use tagwire::connection::{
    Alert, Connection, DatagramAddress, EventKind, Options, SharedReceiveQueue, Work,
};
use tagwire::{Config, Error};

use crate::{LONG, Scene, Side, UDP, on_each_device, unique_job};

const BULK: usize = 300_000;

fn options<'a>(side: &'a Side, queue: &'a SharedReceiveQueue) -> Options<'a> {
    Options::new().queues(&side.queue, &side.queue).shared_receives(queue)
}

fn sharing(scene: &Scene, queue: &SharedReceiveQueue) -> (Connection, Connection) {
    let far = scene.server.domain.connection(options(&scene.server, queue)).unwrap();
    let near = scene.client.blocking();
    scene.join(&near, &far);
    (near, far)
}

#[test]
fn each_connection_keeps_its_order_whether_receives_come_early_or_late() {
    on_each_device(|scene| {
        let queue = scene.server.domain.shared_receive_queue(16).unwrap();
        let pairs = [sharing(&scene, &queue), sharing(&scene, &queue)];
        let lengths = [1, BULK, 20_000, 0, 8];
        let receive = |context| queue.post(Work::recv(vec![9; BULK]).context(context)).unwrap();
        (0..3).for_each(receive);
        for len in lengths {
            for (mark, (near, _)) in (0..).zip(&pairs) {
                near.post(Work::send(vec![mark; len])).unwrap();
            }
        }
        let (mut got, mut contexts) = ([vec![], vec![]], vec![]);
        for next in 3..13 {
            let done = scene.server.done();
            let mark = pairs.iter().position(|(_, far)| far.number() == done.number).unwrap();
            assert!(done.error.is_none() && done.bytes().iter().all(|&it| it == mark as u8));
            got[mark].push(done.len);
            contexts.push(done.context);
            receive(next);
        }
        contexts.sort();
        assert_eq!(got, [lengths; 2]);
        assert_eq!(contexts, Vec::from_iter(0..10));
        assert!(matches!(pairs[0].1.recv(8), Err(Error::Invalid(_))));
    });
}

#[test]
fn a_pairs_end_leaves_the_receives_to_the_others_and_alerts_say_so() {
    on_each_device(|scene| {
        let queue = scene.server.domain.shared_receive_queue(2).unwrap();
        let ((_, ended), (near, _far)) = (sharing(&scene, &queue), sharing(&scene, &queue));
        queue.set_alerts(Some(&scene.server.channel), 1);
        ended.set_alerts(Some(&scene.server.channel), 2);
        let post = |context| queue.post(Work::recv(vec![0; 8]).context(context));
        (0..2).for_each(|context| post(context).unwrap());
        assert_eq!(post(2).map_err(Error::from), Err(Error::Busy));
        queue.set_limit(1);
        ended.halt();
        assert!(matches!(scene.server.event(), EventKind::Alert(Alert::Drained)));
        for context in 0..2 {
            assert!(scene.server.channel.wait_timeout(Duration::ZERO).is_none());
            near.send(b"x").unwrap();
            let done = scene.server.done();
            assert_eq!((done.context, done.error), (context, None));
        }
        assert!(matches!(scene.server.event(), EventKind::Alert(Alert::FewReceives)));
        assert_eq!(queue.limit(), 0);
    });
}

#[test]
fn a_batch_is_posted_whole_or_not_at_all() {
    let scene = Scene::new("emu");
    let options = Options::new().queues(&scene.client.queue, &scene.client.queue).depths(2, 1);
    let (near, far) = (scene.client.domain.connection(options).unwrap(), scene.server.blocking());
    let mut batch = Vec::from_iter((0..3).map(|it| Work::send(vec![it]).synchronous(true)));
    assert!(matches!(near.post_all(&mut batch), Err(Error::Invalid(_))));
    scene.join(&near, &far);
    assert_eq!((near.post_all(&mut batch), batch.len()), (Err(Error::Busy), 3));
    drop(batch.remove(0));
    assert_eq!((near.post_all(&mut batch), batch.len()), (Ok(()), 0));
    assert_eq!([far.recv(1), far.recv(1)], [Ok(vec![1]), Ok(vec![2])]);
}

#[test]
fn local_ids_lead_connections_and_datagrams_to_their_endpoints() {
    for device in ["emu", UDP] {
        let job = unique_job();
        let [one, two] = [1, 2]
            .map(|plug| Side::open_with(Config::default().local_id(true), device, &job, plug));
        let path =
            |from: &Side, to: &Side| from.endpoint.address_of(to.endpoint.local_id().unwrap());
        let (near, far) = (one.blocking(), two.blocking());
        near.join(path(&one, &two), far.number()).unwrap();
        far.join(path(&two, &one), near.number()).unwrap();
        let region = two.domain.register(vec![5], tagwire::Access::Read).unwrap();
        assert_eq!(near.run(Work::read(region.key(), 0, vec![0])).unwrap().bytes(), [5]);
        far.send(b"back").unwrap();
        assert_eq!(near.recv(8).unwrap(), b"back");

        let queue = two.domain.shared_receive_queue(1).unwrap();
        let sender = one.domain.datagrams(Options::new(), 7).unwrap();
        let receiver = two.domain.datagrams(options(&two, &queue), 7).unwrap();
        queue.post(Work::recv(vec![0; 8])).unwrap();
        for key in [8, 7] {
            let to = DatagramAddress::new(path(&one, &two), receiver.number(), key);
            sender.run(Work::send(vec![key as u8]).to(to)).unwrap();
        }
        assert_eq!(two.queue.wait_timeout(LONG).unwrap().bytes(), [7]);
    }
}
