<?xml version="1.0" encoding="UTF-8"?>
<alert xmlns="urn:oasis:names:tc:emergency:cap:1.2">
  <identifier>{{ identifier }}</identifier>
  <sender>{{ sender }}</sender>
  <sent>{{ sent }}</sent>
  <status>{{ status }}</status>
  <msgType>{{ kind }}</msgType>
  <scope>Restricted</scope>
  <restriction>For those who are granted the feeds behind this alert</restriction>
  {%- if references %}
  <references>{{ references }}</references>
  {%- endif %}
  {%- if incident %}
  <incidents>{{ incident }}</incidents>
  {%- endif %}
  <info>
    <category>Safety</category>
    <event>{{ rule }}</event>
    <urgency>{{ urgency }}</urgency>
    <severity>{{ severity }}</severity>
    <certainty>{{ certainty }}</certainty>
    <onset>{{ onset }}</onset>
    <senderName>{{ city }}</senderName>
    <headline>{{ title }}</headline>
    {%- for name, value in fields %}
    <parameter>
      <valueName>{{ name }}</valueName>
      <value>{{ value }}</value>
    </parameter>
    {%- endfor %}
    {%- if circle %}
    <area>
      <areaDesc>{{ area }}</areaDesc>
      <circle>{{ circle }}</circle>
    </area>
    {%- endif %}
  </info>
</alert>
