use tagwire::connection::{Alert, EventKind, Work};
use tagwire::{Access, Atomic, AtomicOp, Datatype, Error, Kind};

use crate::on_each_device;

fn add(key: u64, offset: u64, addend: u64) -> Work {
    let add = Atomic::new(AtomicOp::Add, Datatype::U64);
    Work::fetch_atomic(key, offset, add, &addend.to_ne_bytes(), vec![9; 8])
}

#[test]
fn atomics_take_effect_once_and_in_order_behind_a_long_write() {
    on_each_device(|scene| {
        let (near, _far) = scene.connect();
        let region = scene.server.domain.register(vec![7; 300_000], Access::ReadWrite).unwrap();
        near.post(Work::write(region.key(), 0, vec![0; 300_000]).quiet(true)).unwrap();
        (0..100).for_each(|_| near.post(add(region.key(), 8, 3)).unwrap());
        for count in 0..100u64 {
            let done = scene.client.done();
            assert_eq!((done.kind, done.atomic), (Kind::Atomic, Some(AtomicOp::Add)));
            assert_eq!(done.bytes(), (3 * count).to_ne_bytes());
        }
        let or = Atomic::new(AtomicOp::Or, Datatype::U8);
        near.run(Work::atomic(region.key(), 0, or, &[1, 2])).unwrap();
        let bytes = region.deregister().into_vec();
        assert_eq!((&bytes[..3], &bytes[8..16]), (&[1, 2, 0][..], &300u64.to_ne_bytes()[..]));
    });
}

#[test]
fn a_refused_atomic_touches_nothing_and_alerts_its_target() {
    on_each_device(|scene| {
        let region = scene.server.domain.register(vec![0; 16], Access::ReadWrite).unwrap();
        for (offset, access, error) in [
            (4, Access::ReadWrite, Error::Misaligned),
            (16, Access::ReadWrite, Error::OutOfRange),
            (0, Access::Write, Error::AccessDenied),
        ] {
            let (near, far) = (scene.client.blocking(), scene.server.blocking());
            scene.join(&near, &far);
            far.set_access(Some(access));
            far.set_alerts(Some(&scene.server.channel), 1);
            assert_eq!(
                near.run(add(region.key(), offset, 1)).map(drop).map_err(Error::from),
                Err(error)
            );
            assert!(
                matches!(scene.server.event(), EventKind::Alert(Alert::Refused(it)) if it == error)
            );
        }
        assert_eq!(region.deregister().into_vec(), [0; 16]);
    });
}
