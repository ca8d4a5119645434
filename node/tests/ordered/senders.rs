//! What a sender learns of its own messages.
