//! The four orders, with agreed views.

mod campaign;
