//! What an operator does with a queue: list, retry, discard and re-encrypt.

use crate::{Entry, Filter, Id, Queue, QueueError, State, store::StoredEntry};

/// How many requests one read or one transaction takes, so that none holds up the queue for long.
const BATCH: usize = 128;

/// What to do to stored requests. None applies to a request that is being sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// Queues a dead letter again, with the same id, its old place in its key's order and all its
    /// attempts. Makes a waiting request due now. Skips a dead letter that has been
    /// [overtaken](State::Overtaken), or is being overtaken at that moment.
    Retry,
    /// The same, even for a dead letter that has been overtaken.
    ForceRetry,
    /// Deletes the request.
    Discard,
}

impl Change {
    pub(crate) fn applies_to(self, state: State) -> bool {
        state != State::Sending && (self, state) != (Self::Retry, State::Overtaken)
    }
}

/// The requests that matched a filter, in the order in which they were stored.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// Those that the [`Change`] was made to.
    pub changed: Vec<Id>,
    /// Those that it does not apply to.
    pub skipped: Vec<Id>,
}

impl Changes {
    fn add(&mut self, id: Id, is_changed: bool) {
        if is_changed { &mut self.changed } else { &mut self.skipped }.push(id);
    }
}

impl Queue {
    /// Up to `limit` of the requests that match, oldest first. For the next page, give the last id
    /// as `after`.
    pub async fn list(
        &self,
        filter: &Filter,
        after: Option<Id>,
        limit: u32,
    ) -> Result<Vec<Entry>, QueueError> {
        let (mut entries, limit) = (Vec::new(), limit as usize);
        let visit = |stored| {
            let entry = Entry::decrypt(stored, &self.0.keys)?;
            entries.extend(filter.matches_content(&entry).then_some(entry));
            Ok(entries.len() < limit)
        };
        if limit > 0 {
            self.scan(filter, after, visit).await?;
        }
        Ok(entries)
    }

    /// The request with this id, unless it has been delivered or discarded.
    pub async fn get(&self, id: Id) -> Result<Option<Entry>, QueueError> {
        Ok(self.list(&Filter::all().id(id), None, 1).await?.pop())
    }

    /// Makes `change` to all the requests that match.
    ///
    /// It commits as it goes, so after an error some may have been changed.
    ///
    /// ```
    /// use tower_seawall_queue::{Change, Filter, Queue};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_seawall::BoxError> {
    /// # let folder = tempfile::tempdir()?;
    /// # let queue = Queue::sqlite("crm", folder.path().join("queue.db")).await?;
    /// let retried = queue.change(Change::Retry, &Filter::dead().status(500)).await?;
    /// println!("{} are queued again", retried.changed.len());
    /// # Ok(()) }
    /// ```
    pub async fn change(&self, change: Change, filter: &Filter) -> Result<Changes, QueueError> {
        let mut changes = Changes::default();
        for batch in self.select(filter).await?.chunks(BATCH) {
            let rows: Vec<_> = batch.iter().map(|&(seq, _, state)| (seq, state)).collect();
            let made = self.ask(|store| store.change(change, &rows)).await?;
            batch.iter().zip(made).for_each(|(&(_, id, _), made)| changes.add(id, made));
        }
        Ok(changes)
    }

    /// What [`change`](Self::change) would do now. It changes nothing.
    pub async fn dry_run(&self, change: Change, filter: &Filter) -> Result<Changes, QueueError> {
        let mut changes = Changes::default();
        for (_, id, state) in self.select(filter).await? {
            changes.add(id, change.applies_to(state));
        }
        Ok(changes)
    }

    /// [Lists](Self::list) the dead letters.
    pub async fn dead_letters(
        &self,
        after: Option<Id>,
        limit: u32,
    ) -> Result<Vec<Entry>, QueueError> {
        self.list(&Filter::dead(), after, limit).await
    }

    /// [Retries](Change::Retry) one dead letter. Returns whether it did.
    pub async fn requeue(&self, id: Id) -> Result<bool, QueueError> {
        Ok(!self.change(Change::Retry, &Filter::dead().id(id)).await?.changed.is_empty())
    }

    /// Deletes one dead letter. Returns whether there was one.
    pub async fn discard(&self, id: Id) -> Result<bool, QueueError> {
        Ok(!self.change(Change::Discard, &Filter::dead().id(id)).await?.changed.is_empty())
    }

    /// Encrypts every stored request with the current [key](crate::QueueBuilder::key), after which
    /// the queue opens without its old keys. Returns the number of requests.
    ///
    /// Call it once every process encrypts with that key. It is safe to interrupt and to repeat.
    pub async fn reencrypt(&self) -> Result<usize, QueueError> {
        let keys = &self.0.keys;
        if keys.current.is_none() {
            return Err(QueueError::Key("no key was given to encrypt with".into()));
        }
        self.ask(|store| store.note_key(keys, false)).await?;
        let places: Vec<_> = self.select(&Filter::all()).await?.iter().map(|row| row.0).collect();
        for batch in places.chunks(BATCH) {
            self.ask(|store| store.reencrypt(keys, batch)).await?;
        }
        self.ask(|store| store.note_key(keys, true)).await?;
        self.ask(|store| store.checkpoint(true)).await?;
        Ok(places.len())
    }

    /// The place, id and state of each request that matches, in the order of their places.
    async fn select(&self, filter: &Filter) -> Result<Vec<(i64, Id, State)>, QueueError> {
        let mut rows = Vec::new();
        let visit = |stored: StoredEntry| {
            let row = (stored.seq, stored.id, stored.state);
            if !filter.reads_content()
                || filter.matches_content(&Entry::decrypt(stored, &self.0.keys)?)
            {
                rows.push(row);
            }
            Ok(true)
        };
        self.scan(filter, None, visit).await?;
        rows.sort_unstable_by_key(|row| row.0);
        Ok(rows)
    }

    /// Shows `visit` each request of the filter's state, id and age, for as long as it returns true.
    async fn scan(
        &self,
        filter: &Filter,
        mut after: Option<Id>,
        mut visit: impl FnMut(StoredEntry) -> Result<bool, QueueError>,
    ) -> Result<(), QueueError> {
        loop {
            let page = self.ask(|store| store.page(filter, after, BATCH as u32)).await?;
            let is_last = page.len() < BATCH;
            for stored in page {
                after = Some(stored.id);
                // Ids sort by age, so all after one that is too young are too.
                if !filter.matches_age(stored.id) || !visit(stored)? {
                    return Ok(());
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }
}
