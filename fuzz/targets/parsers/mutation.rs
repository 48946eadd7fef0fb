//! Mutates a line of JSON as a tree. A byte mutation rarely yields valid JSON, so framing rejects it.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Mutex;

use serde_json::{Value, json};

const MAX_SAVED_MEMBER_COUNT: usize = 2048;

/// Members of earlier inputs, for insertion into later inputs.
static SAVED_MEMBERS: Mutex<Vec<(String, Value)>> = Mutex::new(Vec::new());

struct RandomSource(DefaultHasher);

impl RandomSource {
    fn generate_below(&mut self, bound: usize) -> usize {
        self.0.write_u8(0);
        self.0.finish() as usize % bound
    }
}

/// Returns `None` if libFuzzer's byte mutation should be used instead.
pub fn mutate_json_line(input: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut random = RandomSource(DefaultHasher::new());
    random.0.write_u32(seed);
    let mut lines: Vec<_> = input.split(|byte| *byte == b'\n').map(<[u8]>::to_vec).collect();
    let index = random.generate_below(lines.len());
    let mut root: Value =
        serde_json::from_slice(&lines[index]).ok().filter(|_| random.generate_below(5) > 0)?;
    if random.generate_below(12) == 0 {
        lines.insert(random.generate_below(lines.len()), lines[index].clone());
    } else {
        mutate_value(&mut root, &mut random, &mut SAVED_MEMBERS.lock().unwrap());
        lines[index] = root.to_string().into();
    }
    Some(lines.join(&b'\n'))
}

fn mutate_value(value: &mut Value, random: &mut RandomSource, saved_members: &mut Vec<(String, Value)>) {
    let should_descend = random.generate_below(5) > 0;
    match value {
        Value::Object(members) if should_descend && !members.is_empty() => {
            // Objects and arrays are selected more often than scalars.
            let candidates =
                [(); 2].map(|()| members.iter().nth(random.generate_below(members.len())).unwrap());
            let (name, member) =
                candidates[usize::from(candidates[1].1.is_object() || candidates[1].1.is_array())];
            let name = name.clone();
            if saved_members.len() == MAX_SAVED_MEMBER_COUNT {
                saved_members.swap_remove(random.generate_below(MAX_SAVED_MEMBER_COUNT));
            }
            saved_members.push((name.clone(), member.clone()));
            match random.generate_below(12) {
                0 => _ = members.remove(&name),
                1 | 2 => members.extend([saved_members[random.generate_below(saved_members.len())].clone()]),
                _ => mutate_value(&mut members[&name], random, saved_members),
            }
        }
        Value::Array(items) if should_descend && !items.is_empty() => {
            let index = random.generate_below(items.len());
            match random.generate_below(5) {
                0 => items.push(items[index].clone()),
                _ => mutate_value(&mut items[index], random, saved_members),
            }
        }
        Value::String(text) if random.generate_below(2) == 0 => {
            let size = text.len();
            let mut bytes = std::mem::take(text).into_bytes();
            bytes.resize(size + 16, 0);
            let size = libfuzzer_sys::fuzzer_mutate(&mut bytes, size, size + 16);
            *text = String::from_utf8_lossy(&bytes[..size]).into();
        }
        _ if !saved_members.is_empty() && random.generate_below(2) == 0 => {
            *value = saved_members[random.generate_below(saved_members.len())].1.clone()
        }
        _ => {
            let edge_cases = json!([null, true, 0, -1, u64::MAX, 1e300, "", [], {}, [value.take()]]);
            *value = edge_cases[random.generate_below(10)].clone();
        }
    }
}
