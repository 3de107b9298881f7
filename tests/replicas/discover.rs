//! Replicas from a `Discover` stream.

use futures_util::{Stream, stream};
use testbed::{ms, secs};
use tokio::{sync::mpsc, time::sleep};
use tower::discover::{Change, ServiceList};
use tower_seawall::{ErrorKind, Policies, Replicas};

use crate::fleet::{Client, Fleet, Mood, policy, with_both_stacks};

type Item<T> = std::io::Result<Change<char, T>>;

fn channel<T>() -> (mpsc::UnboundedSender<Item<T>>, impl Stream<Item = Item<T>>) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    (sender, stream::poll_fn(move |cx| receiver.poll_recv(cx)))
}

with_both_stacks! {
    async fn towers_service_list_is_balanced(stack) {
        let fleet = Fleet::default();
        let (replicas, services) = Replicas::discover(ServiceList::new(["a", "b"].map(|it| fleet.backend(it))));
        let client = stack.around(replicas, services);
        assert_eq!(client.gets(secs(1)).await, 0);
        assert!((0.4..0.6).contains(&fleet.take_hits().share("a")));
        assert_eq!(client.names(), ["0", "1"]);
    }

    async fn removed_service_finishes_its_calls_and_is_then_freed(stack) {
        let (fleet, (changes, stream)) = (Fleet::default(), channel());
        let (replicas, services) = Replicas::discover(stream);
        let client = stack.around(replicas, services);
        fleet.set("a", Mood::Takes(ms(500)));
        changes.send(Ok(Change::Insert('a', fleet.backend("a")))).unwrap();
        let call = tokio::spawn(client.call(http::Method::POST));
        sleep(ms(100)).await;

        changes.send(Ok(Change::Remove('a'))).unwrap();
        sleep(ms(100)).await;
        assert_eq!(client.get().await.unwrap_err().kind(), ErrorKind::CircuitOpen);
        assert_eq!(fleet.clients("a"), (1, 1));
        assert_eq!((call.await.unwrap().unwrap(), fleet.clients("a")), (200, (1, 0)));
    }

    async fn insert_replaces_the_service_of_its_key(stack) {
        let (fleet, (changes, stream)) = (Fleet::default(), channel());
        let (replicas, services) = Replicas::discover(stream);
        let client = stack.around(replicas, services);
        for host in ["old", "new"] {
            changes.send(Ok(Change::Insert('a', fleet.backend(host)))).unwrap();
            sleep(ms(1)).await;
            client.get().await.unwrap();
        }
        assert_eq!((fleet.take_hits().0.join(" "), fleet.clients("old")), ("old new".into(), (1, 0)));
    }

    async fn bad_url_an_error_and_the_end_of_the_stream_keep_the_good_urls(stack) {
        let (changes, stream) = channel();
        let (_, client) = stack.start(Replicas::discover_urls(stream));
        changes.send(Err(std::io::Error::other("watch expired"))).unwrap();
        changes.send(Ok(Change::Insert('a', "http://a"))).unwrap();
        changes.send(Ok(Change::Insert('b', "not a URL"))).unwrap();
        drop(changes);
        sleep(secs(5)).await;
        assert_eq!((client.get().await.unwrap(), client.names()), (200, vec!["http://a".into()]));
    }

    async fn silent_stream_holds_calls_for_five_seconds_at_most(stack) {
        let (_changes, stream) = channel::<String>();
        let (_, client) = stack.start(Replicas::discover_urls(stream));
        let outcome = tokio::time::timeout(ms(5001), client.get()).await.unwrap();
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::CircuitOpen);
    }
}

#[tokio::test(start_paused = true)]
async fn one_stream_serves_several_policies_across_reloads() {
    let (fleet, (changes, stream)) = (Fleet::default(), channel());
    let stock = policy(Replicas::discover_urls(stream));
    let both = Policies::new(stock.clone()).policy(stock.renamed("reports"));
    let layer = both.clone().http().unwrap();
    let client = Client::of(&layer, fleet.connect());
    for (count, (key, url)) in (1..).zip([('a', "http://a"), ('b', "http://b"), ('c', "http://c")])
    {
        changes.send(Ok(Change::Insert(key, url))).unwrap();
        client.gets(ms(100)).await;
        assert!(layer.snapshot().iter().all(|policy| policy.replicas.len() == count));
        layer.reload(both.clone()).unwrap();
    }
    assert_eq!(fleet.clients("a"), (1, 1));
}
