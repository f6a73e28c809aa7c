//! Guesses that a sequence will go on as it did when it last ended the same way.

use super::odds::CLASSES;

/// The shortest match of each class. A longer one than the last says no more.
const LENGTHS: [usize; CLASSES] = [1, 2, 3, 4, 6, 8, 12, 16];
pub(super) const PRIORS: [f64; CLASSES] = [0.15, 0.3, 0.45, 0.55, 0.7, 0.8, 0.85, 0.95];

/// The token after the latest of the longest matches, and its class.
pub(super) fn guess(tokens: &[u32]) -> Option<(u32, usize)> {
    let (most, mut best) = (LENGTHS[CLASSES - 1], (0, 0));
    for next in (1..tokens.len()).rev() {
        let pairs = tokens[..next].iter().rev().zip(tokens.iter().rev());
        let len = pairs.take(most).take_while(|(a, b)| a == b).count();
        if len > best.0 {
            best = (len, tokens[next]);
        }
        if len == most {
            break;
        }
    }
    Some((best.1, LENGTHS.iter().rposition(|&least| least <= best.0)?))
}

#[cfg(test)]
mod tests {
    use super::guess;

    #[test]
    fn the_longest_match_wins_and_then_the_latest() {
        assert_eq!(guess(&[1, 2, 3]), None);
        assert_eq!(guess(&[1, 2, 7, 2, 8, 1, 2]), Some((7, 1)));
        assert_eq!(guess(&[2, 7, 2, 8, 2]), Some((8, 0)));
        assert_eq!(guess(&[5; 40]), Some((5, 7)));
    }
}
