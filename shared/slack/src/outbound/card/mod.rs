//! The task card: events fold into a [`Card`], which gives a [`CardView`], which renders as blocks.

mod fold;
mod render;
mod view;

pub use fold::Card;
pub use render::card_message;
pub use view::{ActionView, Blocker, BlockerKind, CardState, CardView, Tally, TaskStatus, TaskView};
