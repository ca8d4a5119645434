//! What the operating system does to a member: signals, permissions, descriptors and slow disks.
