SELECT id, unit, note, level, location FROM calls WHERE level IS NOT NULL;
