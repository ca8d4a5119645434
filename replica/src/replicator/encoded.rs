//! A command that is ready to be sent.

use bytes::{Bytes, BytesMut};

use super::Summary;
use crate::{
    CodecError, CommandError, CommandId, Machine,
    codec::Form,
    record::{COMMAND_OVERHEAD, Record},
};

/// A command in the form of its group's version. Making one needs no access to the machine.
#[derive(Debug, Clone)]
pub struct Encoded {
    pub(super) bytes: Bytes,
    pub(super) version: u32,
    pub(super) id: Option<CommandId>,
}

impl Encoded {
    /// For a member that `summary` describes. Without an `id`, the replicator gives it one.
    ///
    /// # Errors
    /// The group cannot take this command.
    pub fn new<M: Machine>(
        command: &M::Command,
        id: Option<CommandId>,
        summary: &Summary,
    ) -> Result<Self, CommandError> {
        let (version, needed) = (summary.version, M::version_for(command).max(id.is_some().into()));
        if needed > version {
            let lacking = summary.lacking(needed);
            return Err(CommandError::NeedsVersion { needed, group: version, lacking });
        }
        let (form, mut bytes) = (Form::new(M::CODEC, version), BytesMut::new());
        M::write_command(command, form.writer(&mut bytes))?;
        // Every member would stop at a command that does not decode, or at a snapshot that does not.
        M::read_command(form.command_checker(&bytes))?;
        if version == 0 && Record::read(&bytes).is_some() {
            return Err(CodecError::custom("its bytes are those of a replica's report").into());
        }
        let overhead = if version == 0 { 0 } else { COMMAND_OVERHEAD };
        match summary.max_message_bytes.saturating_sub(overhead) {
            limit if bytes.len() > limit => {
                Err(CommandError::TooLarge { bytes: bytes.len(), limit })
            }
            _ => Ok(Self { bytes: bytes.freeze(), version, id }),
        }
    }

    /// How many bytes it takes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The same command, in the form that the group has now.
    pub(super) fn renew<M: Machine>(&self, summary: &Summary) -> Result<Self, CommandError> {
        let command = M::read_command(Form::new(M::CODEC, self.version).reader(&self.bytes))?;
        Self::new::<M>(&command, self.id, summary)
    }
}
