//! A remote procedure call service on tokio. The server sorts numbers, each call in a task of its own.
//! The client makes many calls at once, and gives up on those that take too long.
//!
//! A request's tag holds its method and the call's number, and its reply has the same tag with the
//! `REPLY` bit. Neither side needs to know a message's length in advance.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tagwire::{Address, Completion, Discarding, Endpoint, Error, Match, Peer};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const REPLY: u64 = 1 << 63;
const METHOD: u64 = 0xff << 32;
const SORT: u64 = 1 << 32;
const SORT_SLOWLY: u64 = 2 << 32;

const PATIENCE: Duration = Duration::from_secs(60);

/// Serves until the endpoint is closed, and then gives the number of replies that were delivered.
async fn serve(server: Endpoint) -> usize {
    let mut answers = JoinSet::new();
    let mut delivered = 0;
    loop {
        // Whichever branch loses is dropped, and a dropped receive loses no message.
        tokio::select! {
            request = server.irecv_vec::<u32>(Match::masked(0, REPLY)) => match request {
                Ok(request) => _ = answers.spawn(answer(server.clone(), request)),
                Err(failure) if failure.error() == Error::Closed => break,
                // One client's bad request, or its death, does not end the service.
                Err(failure) => eprintln!("a request failed: {failure}"),
            },
            Some(answered) = answers.join_next() => {
                delivered += usize::from(matches!(answered, Ok(Ok(()))));
            }
        }
    }
    delivered + answers.join_all().await.into_iter().flatten().count()
}

async fn answer(server: Endpoint, request: Completion<Vec<u32>>) -> io::Result<()> {
    let (client, tag, mut numbers) = (request.status.peer, request.status.tag.low, request.buffer);
    if tag & METHOD == SORT_SLOWLY {
        sleep(Duration::from_millis(200)).await;
    }
    numbers.sort_unstable();
    server.isend_values(client, tag | REPLY, numbers).await?;
    Ok(())
}

struct Client {
    endpoint: Endpoint,
    server: Peer,
    calls: AtomicU32,
    /// Without this, replies to calls that were given up would wait here for ever, and in the end
    /// hold up the server's sends.
    _late_replies: Discarding,
}

impl Client {
    async fn connect(server: Address) -> io::Result<Self> {
        let endpoint = Endpoint::open()?;
        let server = endpoint.connect_async(server).await?;
        let _late_replies = endpoint.discard(Match::masked(REPLY, REPLY));
        Ok(Self { endpoint, server, calls: AtomicU32::new(0), _late_replies })
    }

    /// Fails if the server dies. Dropping the future gives the call up.
    async fn call(&self, method: u64, numbers: Vec<u32>) -> io::Result<Vec<u32>> {
        let tag = method | u64::from(self.calls.fetch_add(1, Relaxed));
        // The receive comes first, as a reply that finds none is discarded.
        let reply = self.endpoint.irecv_vec(Match::tag(tag | REPLY).from_peer(self.server));
        self.endpoint.isend_values(self.server, tag, numbers).await?;
        Ok(reply.await?.buffer)
    }
}

fn countdown(len: u32) -> Vec<u32> {
    (0..len).rev().collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    // The server would be another process, and the client would be given its address as text.
    let server = Endpoint::open()?;
    let serving = tokio::spawn(serve(server.clone()));
    let client = Arc::new(Client::connect(server.address()).await?);

    let mut calls = JoinSet::new();
    for len in [0, 3, 1000, 100_000] {
        let client = Arc::clone(&client);
        calls.spawn(async move {
            let sorted = timeout(PATIENCE, client.call(SORT, countdown(len))).await??;
            assert!(sorted.into_iter().eq(0..len));
            println!("{len} numbers came back sorted");
            io::Result::Ok(())
        });
    }
    calls.join_all().await.into_iter().collect::<io::Result<()>>()?;

    let slow = client.call(SORT_SLOWLY, countdown(100_000));
    assert!(timeout(Duration::from_millis(1), slow).await.is_err());
    println!("a slow call timed out");
    // This reply comes after the late one, which has left no trace.
    let patient = client.call(SORT_SLOWLY, countdown(100_000));
    assert!(timeout(PATIENCE, patient).await??.into_iter().eq(0..100_000));
    assert_eq!(client.endpoint.probe(Match::any())?, None);

    server.close_async(PATIENCE).await?;
    assert_eq!(serving.await?, 6, "no reply was left waiting");
    println!("{}", client.endpoint.departed(client.server).await);
    let refused = client.call(SORT, countdown(3)).await.expect_err("the server has gone");
    assert_eq!(refused.kind(), ErrorKind::ConnectionReset);
    Ok(())
}
