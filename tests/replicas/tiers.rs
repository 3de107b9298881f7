//! A backup tier.

use testbed::{ms, secs};

use crate::fleet::{HEALTHY, HUNG, Mood, list, with_both_stacks};

with_both_stacks! {
    async fn backup_is_not_used_while_one_of_the_first_tier_serves(stack) {
        let (fleet, client) = stack.start(list("a b").backup(list("z")));
        fleet.set("a", Mood::Answers(503));
        fleet.set("b", Mood::Takes(ms(300)));
        assert_eq!((client.gets(secs(5)).await, fleet.take_hits().of("z")), (0, 0));
        assert!((client.snapshot)().iter().map(|replica| replica.tier).eq([0, 0, 1]));
    }

    async fn backup_serves_while_the_first_tier_cannot_and_no_longer(stack) {
        for mood in [Mood::Answers(503), Mood::Asks(5), HUNG] {
            let (fleet, client) = stack.start(list("a b").backup(list("z")));
            fleet.set("a b", mood);
            client.gets(secs(2)).await;
            fleet.take_hits();
            assert_eq!(client.gets(secs(6)).await, 0);
            assert!(fleet.take_hits().share("z") > 0.99);

            fleet.set("a b", HEALTHY);
            client.gets(secs(7)).await;
            fleet.take_hits();
            assert_eq!((client.gets(secs(1)).await, fleet.take_hits().of("z")), (0, 0));
        }
    }

    async fn retry_reaches_the_backup_once_the_first_tier_has_failed_it(stack) {
        let (fleet, client) = stack.start(list("a").backup(list("z")));
        fleet.set("a", Mood::Answers(503));
        assert_eq!(client.get().await.unwrap(), 200);
        assert_eq!(fleet.take_hits().0, ["a", "z"]);
    }

    async fn backup_serves_behind_open_breakers(stack) {
        let (fleet, client) = stack.start(list("a").backup(list("z")));
        client.breaker(0).force_open();
        assert_eq!(client.get().await.unwrap(), 200);
        assert_eq!(fleet.take_hits().0, ["z"]);
    }
}
