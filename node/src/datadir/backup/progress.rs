/// How far the work on a backup has come. It is reported after each MiB, and at the end of each stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub stage: Stage,
    /// How many bytes of the backup this stage has handled.
    pub bytes: u64,
    /// From 0 to 100. It counts entries of the log and pieces of the snapshot, whose sizes vary.
    pub percent: u8,
}

/// One pass over a backup.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// It is copied from a member to a file.
    Copying,
    /// The file is checked, and nothing is written.
    Checking,
    /// It is written to a data directory.
    Restoring,
}
