<?xml version="1.0"?>
<ruleset name="observer-hub">
    <rule ref="PSR12">
        <!-- The plugin is one file that also works as a snippet. -->
        <exclude name="PSR1.Classes.ClassDeclaration"/>
        <exclude name="PSR1.Files.SideEffects"/>
    </rule>
    <rule ref="Generic.CodeAnalysis.EmptyStatement"/>
    <rule ref="Generic.PHP.DeprecatedFunctions"/>
    <rule ref="Squiz.PHP.NonExecutableCode"/>
</ruleset>
