SELECT id, reported_at, phone, note, location FROM reports WHERE urgent;
