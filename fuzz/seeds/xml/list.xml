<?xml version="1.0" encoding="ISO-8859-1"?>
<!DOCTYPE r [<!ENTITY e "x">]>
<r><s>ok</s><rows><row i="1" b="y"><s><![CDATA[a]]>&amp;&#233;</s><t>2025-03-04 10:00</t><p lat="1" lon="2"/><n><x>1</x></n><n><x>2</x></n></row>
<row><field name="f">1.5</field><s>&e;</s></row></rows></r>
