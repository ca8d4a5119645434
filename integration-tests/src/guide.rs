//! Compiles every step of the guide in `docs/guide`, and runs what needs no terminal or fixed port.
//!
//! A step has several files, which a page's own doctests could not join. So the files are kept in
//! `docs/guide/code`, and this checks that the pages show exactly those. It is all one doctest,
//! because each further one would be linked by itself.
//!
//! ```
//! use std::{error::Error, fs, path::Path};
//!
//! use ordercast::{Config, Order};
//! use ordercast_sim::replica::Cause;
//!
//! macro_rules! code {
//!     ($file:literal) => {
//!         include!(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/guide/code/", $file));
//!     };
//! }
//!
//! /// A program, with the library `seats` as the reader has it at that step.
//! macro_rules! step {
//!     ($name:ident: $program:literal, $hall:literal, $desk:literal) => {
//!         mod $name {
//!             pub mod seats {
//!                 pub mod desk { code!($desk); }
//!                 pub mod hall { code!($hall); }
//!                 pub mod hall_v1 { code!("3-hall.rs"); }
//!             }
//!             code!($program);
//!             pub fn run_main() -> impl std::process::Termination + std::fmt::Debug { main() }
//!         }
//!     };
//! }
//!
//! mod first_group { code!("1-main.rs"); }
//! mod order { code!("2-main.rs"); }
//! step!(machine: "3-main.rs", "3-hall.rs", "3-desk.rs");
//! step!(retries: "3-main.rs", "3-hall.rs", "4-desk.rs");
//! step!(simulation: "5-simulate.rs", "3-hall.rs", "4-desk.rs");
//! step!(durable: "6-main.rs", "3-hall.rs", "4-desk.rs");
//! step!(upgrade: "7-upgrade.rs", "7-hall.rs", "4-desk.rs");
//! step!(deployed: "8-main.rs", "7-hall.rs", "4-desk.rs");
//!
//! /// The mistake of step 5, in which the free seats are a `HashSet`.
//! mod mistake {
//!     mod seats {
//!         pub mod hall {
//!             mod std {
//!                 pub mod collections {
//!                     pub use std::collections::{BTreeMap, HashSet as BTreeSet};
//!                 }
//!             }
//!             code!("3-hall.rs");
//!         }
//!     }
//!     code!("5-simulate.rs");
//!     pub fn failure() -> Failure { main().unwrap_err() }
//! }
//!
//! type Outcome = Result<(), Box<dyn Error>>;
//!
//! fn pages_show_the_code() -> Outcome {
//!     let guide = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/guide");
//!     let texts = |directory: &Path| -> std::io::Result<Vec<String>> {
//!         let paths = fs::read_dir(directory)?.flatten().map(|entry| entry.path());
//!         paths.filter(|path| path.is_file()).map(fs::read_to_string).collect()
//!     };
//!     let (pages, files) = (texts(&guide)?, texts(&guide.join("code"))?);
//!     let parts = pages.iter().flat_map(|page| page.split("```"));
//!     let blocks: Vec<_> = parts.filter_map(|part| part.strip_prefix("rust\n")).collect();
//!     for block in &blocks {
//!         let is_lib = block.lines().all(|line| line.starts_with("pub mod "));
//!         assert!(is_lib || files.iter().any(|file| file == block), "no file has:\n{block}");
//!     }
//!     for file in &files {
//!         assert!(blocks.contains(&file.as_str()), "no page shows:\n{file}");
//!     }
//!     Ok(())
//! }
//!
//! fn config(name: &str) -> Config {
//!     Config::new(name, "127.0.0.1:0").group("seats").order(Order::Consensus)
//! }
//!
//! async fn the_machine_books_and_cancels() -> Outcome {
//!     use machine::seats::{desk::answer, hall::Hall};
//!     let a = config("a").start_machine(Hall::default()).await?;
//!     a.ready().await?;
//!     assert_eq!(answer(&a, "book ann 2").await, "Booked([1, 2])");
//!     assert_eq!(answer(&a, "book bob 3").await, "Booked([3, 4, 5])");
//!     assert_eq!(answer(&a, "book eve 6").await, "TooFewSeats");
//!     assert_eq!(answer(&a, "cancel ann").await, "Freed([1, 2])");
//!     assert_eq!(answer(&a, "list").await, r#"{3: "bob", 4: "bob", 5: "bob"}"#);
//!     Ok(())
//! }
//!
//! async fn a_retry_at_another_member_books_once() -> Outcome {
//!     use retries::seats::{desk::answer, hall::Hall};
//!     let a = config("a").start_machine(Hall::default()).await?;
//!     let b = config("b").join(a.local_addr()).start_machine(Hall::default()).await?;
//!     tokio::try_join!(a.ready(), b.ready())?;
//!     let line = answer(&a, "session").await + " book ann 2";
//!     assert_eq!(answer(&a, &line).await, "Booked([1, 2])");
//!     assert_eq!(answer(&b, &line).await, "Booked([1, 2])");
//!     assert_eq!(answer(&b, &line.replace("-1 ", "-2 ")).await, "Booked([3, 4])");
//!     Ok(())
//! }
//!
//! async fn new_code_takes_over_a_data_directory() -> Outcome {
//!     use {deployed::seats as new, durable::seats as old};
//!     let directory = tempfile::tempdir()?;
//!     let config = || config("a").data_dir(directory.path());
//!     let a = config().start_machine(old::hall::Hall::default()).await?;
//!     a.ready().await?;
//!     assert_eq!(old::desk::answer(&a, "book ann 5").await, "Booked([1, 2, 3, 4, 5])");
//!     a.leave().await?;
//!
//!     let a = config().start_machine(new::hall::Hall::default()).await?;
//!     a.ready().await?;
//!     while a.version() < 2 {
//!         tokio::time::sleep(std::time::Duration::from_millis(10)).await;
//!     }
//!     assert_eq!(new::desk::answer(&a, "release 5").await, "Freed([5])");
//!     assert_eq!(new::desk::answer(&a, "book bob 5").await, "OverLimit");
//!     Ok(a.leave().await?)
//! }
//!
//! #[tokio::main(flavor = "current_thread")]
//! async fn main() -> Outcome {
//!     pages_show_the_code()?;
//!     assert_eq!(format!("{:?}", simulation::run_main()), "Ok(())");
//!     assert_eq!(format!("{:?}", upgrade::run_main()), "Ok(())");
//!     let failure = mistake::failure();
//!     assert!(matches!(failure.cause, Cause::Digest | Cause::Randomness), "{failure}");
//!
//!     let steps = async {
//!         the_machine_books_and_cancels().await?;
//!         a_retry_at_another_member_books_once().await?;
//!         new_code_takes_over_a_data_directory().await
//!     };
//!     tokio::time::timeout(std::time::Duration::from_secs(120), steps).await?
//! }
//! ```
