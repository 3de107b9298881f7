//! The order in which calls are shed.

use super::Priority;

/// Keys are graded as heavy, light or very light, so that a second flood is shed before the rest.
const GRADES: u8 = 3;
/// How many times the target wait each rank is allowed: the grades of low calls, and then of normal ones.
const ALLOWANCES: [f64; Rank::COUNT] = [0.4, 0.5, 0.6, 1.0, 2.0, 3.0];

/// The lowest is shed first. A critical call has none.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rank(u8);

impl Rank {
    pub(super) const COUNT: usize = 2 * GRADES as usize;
    /// The index of the lowest [light](Self::is_light) rank.
    pub(super) const LIGHT: usize = GRADES as usize + 1;

    /// For a call whose key sends `lightness` times less than the average call's key does.
    pub(super) fn of(priority: Priority, lightness: f64) -> Option<Self> {
        let grade = (lightness.round() as u8).clamp(1, GRADES) - 1;
        match priority {
            Priority::Low => Some(Self(grade)),
            Priority::Normal => Some(Self(GRADES + grade)),
            Priority::Critical => None,
        }
    }

    pub(super) fn index(self) -> usize {
        self.0.into()
    }

    pub(super) fn allowance(self) -> f64 {
        ALLOWANCES[self.index()]
    }

    /// Whether it is a normal call, from a key that sends far less than those that cause the load.
    pub(super) fn is_light(self) -> bool {
        self.index() >= Self::LIGHT
    }
}
