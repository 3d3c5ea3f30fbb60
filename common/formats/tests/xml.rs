//! XML: the standard feeds, and any list of elements.

use citypro_formats::limits::{MAX_ROW_BYTES, MAX_XML_DEPTH};
use citypro_formats::read_bytes;
use citypro_model::Contract;
use serde_json::{Value, json};

use crate::support::{assert_near, contract, failure, gzip, ids, inferred, read, table, timed_calls, values, zip};

const GEO: &str = "xmlns:g='http://www.georss.org/georss' xmlns:gml='http://www.opengis.net/gml' \
                   xmlns:geo='http://www.w3.org/2003/01/geo/wgs84_pos#'";

fn calls() -> Contract {
    contract("{ name = 'id', type = 'int' }, { name = 'kind', type = 'text' }")
}

fn texts(paths: &[&str]) -> Contract {
    let field = |(index, path)| format!("{{ name = 'f{index}', type = 'text', from = '{path}' }}");
    contract(&Vec::from_iter(paths.iter().enumerate().map(field)).join(","))
}

/// The values at these paths in the first row.
fn first_row(paths: &[&str], xml: &str) -> Value {
    values(&texts(paths), xml)[0].as_object().into_iter().flat_map(|row| row.values().cloned()).collect()
}

fn point(longitude: f64, latitude: f64) -> Value {
    json!({"type": "Point", "coordinates": [longitude, latitude]})
}

#[test]
fn a_list_is_read_alike_with_many_elements_one_or_none() {
    let rows = [
        "<call id='1'><kind>fire</kind></call>",
        "<call id='1' kind='fire'/>",
        "<c:call xmlns:c='urn:x'><c:id>1</c:id><c:kind><![CDATA[fi]]>r&#101;</c:kind></c:call>",
        "<row><field name='id'>1</field><field name='kind'>fire</field></row>",
        "<member><Call><id>1</id><kind>fire</kind></Call></member>",
    ];
    let lists = [
        "<calls>ROWS</calls>",
        "<?xml version='1.0'?>\n<!-- March -->\n<calls count='9'>\nROWS\n</calls>\n",
        "<reply><status>ok</status><id>77</id><calls>ROWS</calls></reply>",
        "<s:Envelope xmlns:s='urn:s'><s:Body><Reply><Calls>ROWS</Calls></Reply></s:Body></s:Envelope>",
    ];
    for (list, row, count) in
        lists.iter().flat_map(|list| rows.iter().flat_map(move |row| [0, 1, 3].map(|count| (list, row, count))))
    {
        let xml = list.replace("ROWS", &row.repeat(count));
        let expected = Value::from(vec![json!({"id": 1, "kind": "fire"}); count]);
        assert_eq!(values(&calls(), &xml), expected, "{xml}");
        if count > 0 {
            assert_eq!(inferred(&xml), expected, "{xml}");
        }
    }
}

#[test]
fn no_row_is_lost_for_its_parent_or_its_name() {
    for xml in [
        "<city><north><call id='1' kind='a'/><call id='2' kind='a'/></north><south><call id='3' kind='a'/></south></city>",
        "<log><fire id='1' kind='a'/><fall id='2' kind='a'/><fire id='3' kind='a'/></log>",
        "<response><row><row id='1' kind='a'/><row id='2' kind='a'/><row id='3' kind='a'/></row></response>",
        "<call id='1' kind='a'/>\n<call id='2' kind='a'/>\n<call id='3' kind='a'/>\n",
    ] {
        let expected = Value::from_iter((1..=3).map(|id| json!({"id": id, "kind": "a"})));
        assert_eq!((values(&calls(), xml), inferred(xml)), (expected.clone(), expected), "{xml}");
    }
    let plates = "<plates><plate>AB1</plate><plate>CD2</plate></plates>";
    assert_eq!(table(plates).unwrap(), json!([{"plate": "AB1"}, {"plate": "CD2"}]));
    assert_eq!(inferred(plates.replace("<plate>", "<plate state='CA'>"))[1], json!({"plate": "CD2", "state": "CA"}));
}

#[test]
fn inference_tells_an_envelope_from_a_record_that_holds_a_list() {
    let incident = "<incident><id>1</id><unit><name>E1</name></unit><unit><name>L2</name></unit></incident>";
    assert_eq!(inferred(incident), json!([{"id": 1, "unit_name": "E1", "unit_1_name": "L2"}]));
    let plates = "<watch><count>2</count><plates><plate>AB1</plate><plate>CD2</plate></plates></watch>";
    assert_eq!(inferred(plates), json!([{"plate": "AB1"}, {"plate": "CD2"}]));
    for count in [1, 2] {
        let fixes = format!("<track>{}</track>", "<gps speed='5'/>".repeat(count));
        assert_eq!(values(&texts(&["speed", "course"]), &fixes).as_array().map(Vec::len), Some(count));
        assert_eq!(inferred(&fixes), Value::from(vec![json!({"speed": 5}); count]));
    }
}

#[test]
fn a_path_means_the_same_however_often_its_element_occurs() {
    let call = "<calls xmlns:x='urn:x'><call id='a'><x:id>b</x:id><speed unit='kmh'>50</speed><note>a <b>big</b> one</note>\
                <unit><name>E1</name></unit><unit><name>E2</name></unit><x:crew><size>4</size></x:crew><none/></call></calls>";
    let paths = [
        "@id",
        "x:id",
        "speed",
        "speed.unit",
        "note",
        "unit.name",
        "unit.0.name",
        "unit.1.name",
        "crew.0.size",
        "none",
    ];
    assert_eq!(first_row(&paths, call), json!(["a", "b", "50", "kmh", "a big one", "E1", "E1", "E2", "4", null]));
    assert_eq!(inferred(call)[0]["unit_1_name"], "E2");
    assert!(failure(&texts(&["sped"]), call).contains(r#"did you mean "speed""#));
}

#[test]
fn a_cap_alert_is_one_row_with_its_parameters_by_name_and_its_area_as_geometry() {
    let info = |language: &str| {
        format!(
            "<info><language>{language}</language><event>Flood &amp; wind</event><parameter><valueName>depth</valueName>\
             <value>2</value></parameter><area><circle>33.9,35.5 1.5</circle></area></info>"
        )
    };
    let alert = format!(
        "<alert xmlns='urn:oasis:names:tc:emergency:cap:1.2'><identifier>A1</identifier>{}{}</alert>",
        info("en"),
        info("fr")
    );
    let paths = ["identifier", "info.event", "info.1.language", "info.parameter.depth"];
    assert_eq!(first_row(&paths, &alert), json!(["A1", "Flood & wind", "fr", "2"]));
    assert_eq!(
        values(&contract("{ name = 'geometry', type = 'point' }"), &alert),
        json!([{"geometry": point(35.5, 33.9)}])
    );
    assert_near(&table(&alert).unwrap()[0]["geometry"]["geometries"][1]["coordinates"][0][0], 35.5, 33.9135);
    assert_eq!(read(&texts(&["identifier"]), format!("<batch>{alert}{alert}</batch>")).rows.len(), 2);
}

#[test]
fn every_spelling_of_georss_gives_the_same_place() {
    let wanted = contract(
        "{ name = 'title', type = 'text' }, { name = 'geometry', type = 'point' }, \
         { name = 'at', type = 'timestamp', from = 'pubDate' }",
    );
    let gml = |srs: &str, position: &str| {
        format!("<g:where><gml:Point {srs}><gml:pos>{position}</gml:pos></gml:Point></g:where>")
    };
    for place in [
        "<g:point>33.9 35.5</g:point>".to_owned(),
        "<georss:point> 33.9, 35.5 </georss:point>".into(),
        "<geo:lat>33.9</geo:lat><geo:long>35.5</geo:long>".into(),
        "<geo:Point><geo:lat>33.9</geo:lat><geo:long>35.5</geo:long></geo:Point><g:point>33.9 35.5</g:point>".into(),
        gml("", "33.9 35.5"),
        gml("srsName='urn:ogc:def:crs:EPSG::4326'", "33.9 35.5"),
        gml("srsName='urn:ogc:def:crs:OGC:1.3:CRS84'", "35.5 33.9"),
        gml("srsName='EPSG:3857'", "3951841.92 4015382.36"),
    ] {
        let row = format!("<title>Fire</title><pubDate>Tue, 04 Mar 2025 10:00:00 GMT</pubDate>{place}");
        for feed in [
            format!("<rss {GEO}><channel><title>News</title><item>{row}</item></channel></rss>"),
            format!("<feed xmlns='http://www.w3.org/2005/Atom' {GEO}><title>News</title><entry>{row}</entry></feed>"),
        ] {
            let rows = values(&wanted, &feed);
            assert_eq!(
                [&rows[0]["title"], &rows[0]["at"], &rows[1]],
                [&json!("Fire"), &json!("2025-03-04T10:00:00Z"), &Value::Null]
            );
            assert_near(&rows[0]["geometry"]["coordinates"], 35.5, 33.9);
            assert_eq!(inferred(&feed)[0]["geometry"], rows[0]["geometry"], "{feed}");
        }
    }
    assert_eq!(values(&wanted, "<rss><channel><title>News</title></channel></rss>"), json!([]));
    let broken = format!("<rss {GEO}><channel><item><g:point>33.9</g:point></item></channel></rss>");
    assert_eq!(read(&wanted, &broken).refused[0].field.as_deref(), Some("geometry"));
    assert!(table(broken).unwrap_err().contains("must be GeoJSON"));
}

#[test]
fn kml_gives_the_placemarks_of_every_folder_with_their_data() {
    let kml = "<kml xmlns='http://www.opengis.net/kml/2.2'><Document><name>City</name><Style id='s'><scale>1</scale></Style>
        <Folder><name>North</name><Folder><name>Coast</name><Placemark><name>Port</name>
          <ExtendedData><Data name='risk'><displayName>Risk</displayName><value>high</value></Data></ExtendedData>
          <Polygon><outerBoundaryIs><LinearRing><coordinates>1,1,0 5,1,0 5, 5,0 1,1,0</coordinates></LinearRing></outerBoundaryIs>
            <innerBoundaryIs><LinearRing><coordinates>3,2 4,2 4,3 3,2</coordinates></LinearRing></innerBoundaryIs></Polygon>
        </Placemark></Folder></Folder>
        <Placemark><name>Mast</name><MultiGeometry><Point><coordinates>35.5,33.9,12</coordinates></Point></MultiGeometry>
          <ExtendedData><SchemaData schemaUrl='#s'><SimpleData name='risk'>low</SimpleData></SchemaData></ExtendedData>
        </Placemark></Document></kml>";
    let rings = [[[1.0, 1.0], [5.0, 1.0], [5.0, 5.0], [1.0, 1.0]], [[3.0, 2.0], [4.0, 2.0], [4.0, 3.0], [3.0, 2.0]]];
    let expected = json!([
        {"name": "Port", "risk": "high", "folder": "North/Coast", "geometry": {"type": "Polygon", "coordinates": rings}},
        {"name": "Mast", "risk": "low", "folder": null, "geometry": point(35.5, 33.9)},
    ]);
    let kmz = zip(&[("doc.kml", kml.as_bytes()), ("files/pin.png", b"\x89PNG")]);
    for saved in [kml.into(), kmz, gzip(kml.as_bytes())] {
        assert_eq!(table(saved).unwrap(), expected);
    }
    assert!(
        failure(&calls(), "<kml><NetworkLink><Link><href>b.kml</href></Link></NetworkLink></kml>")
            .contains("never fetched")
    );
}

#[test]
fn text_takes_the_encoding_of_its_mark_its_contract_or_its_declaration() {
    let document = |label: &str| {
        format!("<?xml version='1.0' encoding='{label}'?>\r\n<calls>\r\n<call id='1' kind='café'/></calls>")
    };
    let latin = |text: String| Vec::from_iter(text.chars().map(|character| character as u8));
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", document("UTF-16")).encode_utf16().flat_map(to_bytes).collect()
    };
    let expected = json!([{"id": 1, "kind": "café"}]);
    let marked = format!("\u{feff}{}", document("ISO-8859-1")).into();
    for bytes in [
        latin(document("ISO-8859-1")),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        document("utf-16").into(),
        marked,
    ] {
        assert_eq!((values(&calls(), &bytes), inferred(&bytes)), (expected.clone(), expected.clone()));
        assert_eq!(read_bytes("input", &bytes, &calls(), None).unwrap()[0].lines, [3]);
    }
    assert!(failure(&calls(), latin(document("UTF-8"))).contains("line 3: the XML holds bytes that are not UTF-8"));
    assert_eq!(values(&Contract { encoding: Some("utf-8".into()), ..calls() }, document("ISO-8859-1")), expected);
}

#[test]
fn a_document_that_is_cut_short_gives_no_row() {
    let xml = "<?xml version='1.0'?><calls><call id='1'><kind><![CDATA[a]]>&amp;</kind></call><!-- more --><call id='2'/></calls>";
    for length in 2..xml.len() {
        assert!(failure(&calls(), &xml[..length]).contains("XML"), "{length}");
    }
}

#[test]
fn an_entity_is_never_expanded_and_costs_only_its_row() {
    let xml = "<!DOCTYPE calls [<!ENTITY a 'aaaa'><!ENTITY b '&a;&a;'><!ENTITY c SYSTEM 'other.xml'>]>
        <calls><call id='1'><kind>&b;</kind></call>\n<call id='2' kind='&c;'/>\n<call id='3'><kind>R & D</kind></call></calls>";
    let outcome = read(&calls(), xml);
    assert_eq!(
        (outcome.refused_lines(), &outcome.rows[..]),
        (vec![2, 3], &[r#"{"id":3,"kind":"R & D"}"#.to_owned()][..])
    );
    assert!(outcome.refused.iter().all(|refusal| refusal.reason.contains("never expanded")));
}

#[test]
fn an_error_page_is_not_rows() {
    for page in
        ["<html><body><p>a</p><p>b</p></body></html>", "\n<h1>502 Bad Gateway</h1>", "<?xml version='1.0'?><HTML/>"]
    {
        assert!(failure(&calls(), page).contains("a web page"), "{page}");
    }
    assert!(table("<Error><Code>AccessDenied</Code></Error>").unwrap_err().contains("error message"));
    assert!(failure(&calls(), "<reply><message>Sign in</message></reply>").contains(r#"there is no column "id""#));
    assert_eq!(inferred("<id>,<kind>\n1,fire\n"), json!([{"id": 1, "kind": "fire"}]));
}

#[test]
fn size_and_depth_are_bounded() {
    let outcome = read(
        &calls(),
        format!("<calls><call id='1'><kind>{}</kind></call><call id='2'/></calls>", "a".repeat(MAX_ROW_BYTES)),
    );
    assert_eq!((outcome.rows.len(), outcome.refused.len()), (1, 1));
    assert!(failure(&calls(), "<a>".repeat(MAX_XML_DEPTH + 1)).contains("nested deeper"));
    assert!(
        failure(&calls(), String::from_iter((0..30_000).map(|name| format!("<a{name}/>"))))
            .contains("kinds of element")
    );
}

/// The ids in a document in which `AT` stands for a time.
#[track_caller]
fn timed_ids(xml: &str) -> Vec<String> {
    ids(&timed_calls(), xml.replace("AT", "2025-03-01T10:00:00Z"))
}

#[test]
fn an_absent_optional_column_does_not_change_what_a_row_is() {
    let unit = "<unit><id>E1</id><at>AT</at><note>on scene</note></unit>";
    let calls = format!("<calls><call><id>1</id><at>AT</at></call><call><id>2</id><at>AT</at>{unit}</call></calls>");
    assert_eq!(timed_ids(&calls), ["1", "2"]);
    assert_eq!(timed_ids(&format!("<calls><call id='1' at='AT'><units>{unit}{unit}</units></call></calls>")), ["1"]);
    assert_eq!(timed_ids("<reply id='r' at='AT' note='ok'><calls><call id='1' at='AT'/></calls></reply>"), ["1"]);
    assert_eq!(timed_ids(&format!("<batches><batch id='b' at='AT'>{unit}</batch></batches>")), ["E1"]);
    assert_eq!(timed_ids(&format!("<responses><response id='1' at='AT'>{unit}</response></responses>")), ["1"]);
    let units = contract("{ name = 'id', type = 'text' }, { name = 'note', type = 'text', required = true }");
    assert_eq!(ids(&units, calls), ["E1"]);
}

#[test]
fn a_reply_around_an_empty_list_is_no_row() {
    for xml in [
        "<response id='req-1' at='AT'><calls/></response>",
        "<response id='req-1' at='AT'><data><calls count='0'/></data></response>",
        "<reply><id>req-1</id><at>AT</at><calls/></reply>",
    ] {
        assert!(timed_ids(xml).is_empty(), "{xml}");
    }
    for name in ["call", "report", "stoppage"] {
        assert_eq!(timed_ids(&format!("<{name} id='1' at='AT'><units/></{name}>")), ["1"]);
    }
}

#[test]
fn elements_of_another_name_are_rows_if_they_have_the_contracts_columns() {
    let fire = "<fire><id>1</id><at>AT</at><note>a</note><alarms>2</alarms><building>x</building></fire>";
    let medical = "<medical><id>2</id><at>AT</at><note>b</note><age>70</age><triage>red</triage></medical>";
    for events in [
        format!("{fire}{medical}"),
        format!("{fire}<medical id='2' at='AT' age='70'/>"),
        format!("{fire}<service_request id='2' at='AT'/>"),
        format!("<fires>{fire}</fires><medicals>{medical}</medicals>"),
        format!("<header id='h' at='AT'/><weather at='AT' wind='3'/>{fire}{medical}"),
    ] {
        assert_eq!(timed_ids(&format!("<events>{events}</events>")), ["1", "2"], "{events}");
    }
}

#[test]
fn a_date_of_rss_may_name_a_zone_of_rfc_822() {
    for (zone, hour) in [("EST", 15), ("PDT", 17), ("UT", 10)] {
        let rss =
            format!("<rss><channel><item><pubDate>Sat, 01 Mar 2025 10:00:00 {zone}</pubDate></item></channel></rss>");
        assert_eq!(inferred(rss)[0]["pubdate"], format!("2025-03-01T{hour}:00:00Z"));
    }
}
