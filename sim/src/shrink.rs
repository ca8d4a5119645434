/// Cuts a failing schedule down until it passes without any one of its steps.
///
/// It drops ever smaller stretches, as in Zeller and Hildebrandt, "Simplifying and Isolating
/// Failure-Inducing Input" (2002).
///
/// ```
/// let fails = |steps: &[u32]| steps.contains(&17) && steps.contains(&80);
/// assert_eq!(ordercast_sim::shrink((0..100).collect(), fails), [17, 80]);
/// ```
pub fn shrink<T: Clone>(mut steps: Vec<T>, mut fails: impl FnMut(&[T]) -> bool) -> Vec<T> {
    let mut stretch = steps.len().div_ceil(2);
    loop {
        let (before, mut start) = (steps.len(), 0);
        while start < steps.len() {
            let shorter = [&steps[..start], &steps[steps.len().min(start + stretch)..]].concat();
            if fails(&shorter) {
                steps = shorter;
            } else {
                start += stretch;
            }
        }
        if stretch <= 1 && steps.len() == before {
            return steps;
        }
        stretch = stretch.div_ceil(2);
    }
}
