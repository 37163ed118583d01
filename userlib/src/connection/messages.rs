//! A connection's own sends and receives, which need no completion queue.

use super::{Connection, Done, Work};
use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::connection::pair::Listens;
use crate::engine::operation::Target;
use crate::engine::waiters::Wait;
use crate::{Error, MAX_INJECT};

/// Work that a call waits for. Dropping it before its end loses no message.
struct Call<'a> {
    connection: &'a Connection,
    /// `None` once it has been collected.
    operation: Option<Id>,
    /// A receive's place among those of the connection's calls.
    turn: Option<u64>,
}

impl Connection {
    /// Sends a copy of `bytes`, and waits until it has left.
    #[inline]
    pub fn send(&self, bytes: &[u8]) -> Result<(), Error> {
        if !self.try_send(bytes) {
            self.run(Work::send(bytes.to_vec()))?;
        }
        Ok(())
    }

    /// Like [`send`](Self::send), as a future. Once it has been polled, the message goes even if the
    /// future is dropped.
    pub async fn send_async(&self, bytes: &[u8]) -> Result<(), Error> {
        if !self.try_send(bytes) {
            let work = Work::send(bytes.to_vec());
            let id = self
                .endpoint
                .with_pairs(|pairs, port| pairs.post(port, self.id, work, Listens::Caller))?;
            let mut call = Call { connection: self, operation: Some(id), turn: None };
            self.endpoint.until(|engine| call.is_done(engine)).await;
            call.collect()?;
        }
        Ok(())
    }

    #[inline]
    fn try_send(&self, bytes: &[u8]) -> bool {
        self.endpoint.shared.with(
            #[inline(always)]
            |Engine { port, parts, .. }| {
                parts.pairs().try_send(port, self.id, 0, None, bytes.into())
            },
        )
    }

    /// Waits for a message of at most `limit` bytes. A high limit costs nothing.
    pub fn recv(&self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut call = self.start_receive(limit)?;
        let id = call.operation.unwrap_or(Id::NONE);
        self.endpoint.wait_until(|| Wait::Operation(id), |engine| call.is_done(engine));
        call.collect()
    }

    /// Like [`recv`](Self::recv), as a future. Dropping it loses nothing: a message that it had
    /// matched goes to the next `recv` or `recv_async`, whatever that one's limit is.
    pub async fn recv_async(&self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut call = self.start_receive(limit)?;
        self.endpoint.until(|engine| call.is_done(engine)).await;
        call.collect()
    }

    fn start_receive(&self, limit: usize) -> Result<Call<'_>, Error> {
        let work =
            if limit <= MAX_INJECT { Work::recv(vec![0; limit]) } else { Work::recv_up_to(limit) };
        let (turn, id) =
            self.endpoint.with_pairs(|pairs, port| pairs.post_for_call(port, self.id, work))?;
        Ok(Call { connection: self, operation: Some(id), turn: Some(turn) })
    }
}

impl Call<'_> {
    fn is_done(&mut self, engine: &mut Engine) -> Option<()> {
        let mut id = self.operation?;
        if let Some(turn) = self.turn
            && let Some((turn, older)) = engine.parts.pairs().trade(self.connection.id, turn, id)
        {
            (self.turn, self.operation, id) = (Some(turn), Some(older), older);
        }
        engine.done().is_done(id, Target::Caller)?.then_some(())
    }

    /// Only once the wait is over, since a handler could panic within that. Gives a receive's bytes.
    fn collect(mut self) -> Result<Vec<u8>, Error> {
        let id = self.operation.take();
        let collect =
            |engine: &mut Engine| engine.done().collect(id?, Target::Caller, Done::from_record);
        let done = self.connection.endpoint.shared.with(collect).expect("it is done");
        done.error.map_or(Ok(()), Err)?;
        let len = done.bytes().len();
        let mut bytes = done.buffer.into_vec();
        bytes.truncate(len);
        Ok(bytes)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let Some(id) = self.operation else { return };
        let (pair, turn) = (self.connection.id, self.turn);
        self.connection.endpoint.shared.clean_up(|engine| match turn {
            Some(turn) => engine.parts.pairs().leave_receive(pair, turn, id),
            None => engine.parts.pairs().leave_send(pair, id),
        });
    }
}
