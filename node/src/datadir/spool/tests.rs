use std::{fs, sync::mpsc, task::Wake};

use super::*;
use crate::datadir::volume::simulated::Simulated;

struct Signal(mpsc::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

fn sample() -> Vec<u8> {
    (0..THRESHOLD + BLOCK_BYTES + 7).map(|at| (at % 251) as u8).collect()
}

fn write(spooler: &Arc<Spooler>, bytes: &[u8]) -> io::Result<Blob> {
    let mut writer = spooler.writer();
    bytes.chunks(100_000).try_for_each(|piece| writer.write(piece))?;
    writer.finish()
}

/// Reads all as a layer does, which is only ever woken.
fn read(spooler: &Spooler, blob: &Blob) -> Result<Vec<u8>, StoreError> {
    let ((signal, woken), mut bytes) = (mpsc::channel(), Vec::new());
    let waker = Arc::new(Signal(signal)).into();
    while (bytes.len() as u64) < blob.size() {
        spooler.take_news(&Context::from_waker(&waker))?;
        match blob.read(bytes.len() as u64..blob.size().min(bytes.len() as u64 + 63_000)) {
            Some(piece) => bytes.extend(piece),
            None => woken.recv().unwrap(),
        }
    }
    Ok(bytes)
}

#[test]
fn a_large_state_goes_through_a_file_that_lasts_as_long_as_it_does() {
    let (dir, bytes) = (tempfile::tempdir().unwrap(), sample());
    for path in [Some(dir.path()), None] {
        let spooler = Spooler::new(path);
        assert!(matches!(write(&spooler, &bytes[..THRESHOLD]).unwrap(), Blob::Memory(_)));
        let blob = write(&spooler, &bytes).unwrap();
        assert_eq!(fs::read_dir(&dir).unwrap().count(), path.iter().count());
        assert!(read(&spooler, &blob).unwrap() == bytes);
        assert!(blob.pieces().map(Result::unwrap).collect::<Vec<_>>().concat() == bytes);
        drop(blob);
        spooler.pump.settle();
        spooler.volume.iter().for_each(|volume| volume.close());
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    }
}

#[test]
fn a_flipped_bit_stops_the_member_and_reaches_nobody() {
    let dir = tempfile::tempdir().unwrap();
    let spooler = Spooler::new(Some(dir.path()));
    let blob = write(&spooler, &sample()).unwrap();
    let file = fs::read_dir(&dir).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&file).unwrap();
    bytes[3 * BLOCK_BYTES + 99] ^= 1;
    fs::write(file, bytes).unwrap();
    assert!(matches!(read(&spooler, &blob).unwrap_err().fault, StoreFault::Damaged(_)));
    assert_eq!(Vec::from_iter(blob.pieces().map(|piece| piece.is_ok())), [true, true, true, false]);
}

#[test]
fn a_failed_write_or_sync_gives_no_snapshot_and_stops_the_member() {
    for steps in 0.. {
        let volume = Simulated::default();
        volume.fail_after(Some(steps));
        let spooler = Spooler::on(PathBuf::new(), Some(volume.volume()));
        let written = write(&spooler, &vec![1; THRESHOLD + 1]);
        assert_eq!(spooler.take_news(&Context::from_waker(Waker::noop())).is_ok(), written.is_ok());
        if written.is_ok() {
            assert!(steps > 10);
            break;
        }
    }
}

#[test]
fn a_slow_disk_turns_pieces_away_and_holds_no_more_than_its_limit() {
    let (spooler, (release, gate)) = (Spooler::new(None), mpsc::channel::<()>());
    spooler.pump.run(move || _ = gate.recv());
    let (spooled, piece) = (spooler.create(), vec![1; BLOCK_BYTES]);
    assert_eq!((0..100).take_while(|_| spooled.append(&piece)).count(), UNWRITTEN);
    drop(release);
    spooler.pump.settle();
    assert!(spooled.append(&piece));
}
