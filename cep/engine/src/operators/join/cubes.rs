//! The spatial index of a distance join: space is cut into cubes, and a row's cube is part of its key.
//!
//! Cubes through the globe have no trouble at the poles or the date line, and rows come and go in constant time. A
//! chord is never longer than its arc, so a partner lies within the distance along every axis. With cubes twice that
//! wide, it is in one of eight.

use citypro_sql::places::EARTH_RADIUS_METRES;

type Cube = [i32; 3];

#[derive(Clone, Copy)]
pub struct Cubes {
    per_radius: f64,
}

impl Cubes {
    pub fn for_distance(metres: f64) -> Self {
        // The extra metre covers rounding, and keeps a cube's number within its type.
        Self { per_radius: EARTH_RADIUS_METRES / (2.0 * metres.max(0.0) + 1.0) }
    }

    /// The cube that holds a point, and then its seven nearest neighbours.
    pub fn around(self, (lon, lat): (f64, f64)) -> [Cube; 8] {
        let ((sin_lon, cos_lon), (sin_lat, cos_lat)) = (lon.to_radians().sin_cos(), lat.to_radians().sin_cos());
        let axes = [cos_lat * cos_lon, cos_lat * sin_lon, sin_lat].map(|axis| {
            let position = axis * self.per_radius;
            let own = position.floor();
            [own as i32, own as i32 + if position - own < 0.5 { -1 } else { 1 }]
        });
        std::array::from_fn(|corner| std::array::from_fn(|axis| axes[axis][corner >> axis & 1]))
    }
}

/// Makes `key` end in `cube` after its first `prefix` bytes.
pub fn set_cube(key: &mut Vec<u8>, prefix: usize, cube: Cube) {
    key.truncate(prefix);
    key.extend_from_slice(cube.map(i32::to_le_bytes).as_flattened());
}
